import itertools
import time
import timeit

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.errors import QueryError
from inference.syntax import (
    MAX_BRACKETS,
    MAX_DEPTH,
    MAX_LENGTH,
    MAX_TERMS,
    And,
    Not,
    Or,
    Term,
    as_text,
    error_at,
    parse,
    quote,
)

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def shape(expr):
    """The tree without its offsets."""
    if isinstance(expr, Term):
        return (expr.name, expr.op, *expr.values) if expr.op else expr.name
    if isinstance(expr, Not):
        return ["not", shape(expr.operand)]
    return [type(expr).__name__.lower(), *map(shape, expr.operands)]


@pytest.mark.parametrize(
    ("query", "tree"),
    [
        (" \n", ["and"]),
        ("a | b & ~c", ["or", "a", ["and", "b", ["not", "c"]]]),
        ("a OR b And NOT c", ["or", "a", ["and", "b", ["not", "c"]]]),
        ("[a||b]&&!c", ["and", ["or", "a", "b"], ["not", "c"]]),
        ("(a & b) & (c & ~~d)", ["and", "a", "b", "c", "d"]),
        ("~age > 60 & smile", ["and", ["not", ("age", ">", "60")], "smile"]),
        ("20 <= age < 30", ["and", ("age", ">=", "20"), ("age", "<", "30")]),
        ("~30 > age ≥ 20", ["not", ["and", ("age", "<", "30"), ("age", ">=", "20")]]),
        ("60<age", ("age", ">", "60")),
        ("7 = digit", ("digit", "==", "7")),
        ("slant<-1.5e-3", ("slant", "<", "-1.5e-3")),
        ("-.5 <= slant", ("slant", ">=", "-.5")),
        ("digit in (3, 8)", ("digit", "in", "3", "8")),
        ("hair NOT IN ['dark brown', red,]", ["not", ("hair", "in", "dark brown", "red")]),
        ("5_o_clock_shadow != 1", ("5_o_clock_shadow", "!=", "1")),
        ("größe > 3 & 髪 == 黒", ["and", ("größe", ">", "3"), ("髪", "==", "黒")]),
        ("kind == men's & ages == 20-29", ["and", ("kind", "==", "men's"), ("ages", "==", "20-29")]),
        ('"in" == \u201ca & b\u201d', ("in", "==", "a & b")),
        ("android | notable | index", ["or", "android", "notable", "index"]),
    ],
)
def test_queries_parse_as_people_mean_them(query, tree):
    assert shape(parse(query)) == tree


def test_terms_remember_where_they_were_typed():
    assert parse("a | 20 <= age < 30") == Or(
        (
            Term("a", "", (), "a", 0, ()),
            And(
                (
                    Term("age", ">=", ("20",), "20 <= age < 30", 10, (4,)),
                    Term("age", "<", ("30",), "20 <= age < 30", 10, (16,)),
                )
            ),
        )
    )


@pytest.mark.parametrize(
    ("query", "at", "message"),
    [
        ("smile &", 7, "Expected an attribute"),
        ("smile glasses", 6, "in quotes"),
        ("smile ~glasses", 6, "'&' or '|'"),
        ("a & (b | c", 4, "never closed"),
        ("(a]", 2, "')'"),
        ("a)", 1, "end of the query"),
        ("()", 1, "Expected an attribute"),
        ("hair == 'red", 8, "never closed"),
        ("age >", 5, "Expected a value"),
        ("state == or", 9, "in quotes"),
        ("20 < age > 30", 9, "one way"),
        ("digit in ()", 10, "Expected a value"),
        ("digit in 3", 9, "a list"),
        ("digit in (3 8)", 12, "','"),
        ("__import__('os').getcwd()", 10, "Expected"),
    ],
)
def test_errors_point_at_the_place(query, at, message):
    with pytest.raises(QueryError) as caught:
        parse(query)
    first, line, caret = str(caught.value).split("\n")
    assert message in first
    assert (line, caret) == (f"  {query}", " " * (2 + at) + "^")


def test_the_caret_stays_in_place_in_long_wide_and_multiline_queries():
    _, line, caret = str(error_at("a &\n" * 500 + "?" + " & b" * 500, 2000, "Here.")).split("\n")
    assert len(line) < 140
    assert line[caret.index("^")] == "?"
    assert str(error_at("髪色 ?", 3, "Here.")).endswith("\n" + " " * 7 + "^")


formulas = st.recursive(
    st.sampled_from("abc"),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


def holds(expr, truth):
    if isinstance(expr, Term):
        return truth[expr.name]
    if isinstance(expr, Not):
        return not holds(expr.operand, truth)
    return (all if isinstance(expr, And) else any)(holds(operand, truth) for operand in expr.operands)


@seeded
@given(formulas)
def test_logic_has_the_truth_table_that_python_gives_it(formula):
    expr = parse(formula.replace("not", "~").replace("and", "&").replace("or", "|"))
    for values in itertools.product([False, True], repeat=3):
        truth = dict(zip("abc", values, strict=True))
        assert holds(expr, truth) == eval(formula, {}, truth)


PIECES = [*"()[]{}&|~!<>=,'\"`\\ \n\x00\ud800", "a", "1", "-2e3", " in ", " not ", "==", "<=", "é", "\u201c", "\u201d"]


@settings(seeded, max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_gives_a_hashable_tree_or_a_printable_query_error(text):
    try:
        expr = parse(text)
    except QueryError as error:
        assert str(error).encode().endswith(b"^")
    else:
        assert {expr} == {parse(text)}


names = st.text(max_size=8) | st.lists(st.sampled_from([*PIECES, "AND", "in"]), max_size=3).map("".join)


@seeded
@given(names, names)
def test_any_name_and_class_survive_quoting(name, value):
    assert shape(parse({name: value})) == (name, "==", value)
    assert shape(parse(f"{quote(name)} in ({quote(value)})")) == (name, "in", value)


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_in_a_dict_keep_their_value(number):
    assert float(parse({"x": number}).values[0]) == number


def test_a_dict_is_the_conjunction_of_its_entries():
    query = {"smile": np.True_, "big nose": False, "digit": 7.0, "age": np.float32(0.1), "hair": {"red", "jet black"}}
    assert as_text(query) == 'smile & ~"big nose" & digit == 7 & age == 0.1 & hair in ("jet black", red)'
    assert as_text({"2020": "7", "digit": np.array([3, 8])}) == '"2020" == 7 & digit in (3, 8)'
    assert parse({}) == And(())


@pytest.mark.parametrize(
    "query", [None, 3, b"smile", ["smile"], {1: True}, *({"a": bad} for bad in (None, np.nan, 10**5000, [], [[1]], {}))]
)
def test_what_is_no_query_is_refused(query):
    with pytest.raises(QueryError):
        parse(query)


def nested(depth):
    return "".join(f"a {'&|'[level % 2]} (" for level in range(depth)) + "a" + ")" * depth


def test_queries_at_the_limits_parse():
    assert len(parse(" & ".join(["a > 1"] * MAX_TERMS)).operands) == MAX_TERMS
    assert len(parse("(" * 300 + "a" + " & a)" * 300).operands) == 301
    assert shape(parse("(" * MAX_BRACKETS + "a" + ")" * MAX_BRACKETS)) == "a"
    assert shape(parse("~" * (MAX_LENGTH - 1) + "a")) == ["not", "a"]
    assert {parse(nested(MAX_DEPTH))} == {parse(nested(MAX_DEPTH))}


OVERSIZED = {
    "limit is 65,536": "a" * (MAX_LENGTH + 1),
    "at most 512 terms": "|".join("a" * (MAX_TERMS + 1)),
    "512 brackets": "(" * MAX_LENGTH,
    "limit of 64": nested(MAX_DEPTH + 1),
    "deeper": "~(" * MAX_BRACKETS + "a" + ")" * MAX_BRACKETS,
    "never closed": '"\\' * (MAX_LENGTH // 2),
    "Expected": "1" * (MAX_LENGTH - 2) + "x<",
}


def work(call):
    """This thread's own time, with the garbage collector off, so that neither load nor other tests count."""
    return timeit.timeit(call, timer=time.thread_time, number=1)


@pytest.fixture(scope="module")
def longest_parse():
    return work(lambda: parse("~" * (MAX_LENGTH - 1) + "a"))


@pytest.mark.parametrize("message", OVERSIZED)
def test_oversized_queries_are_refused_quickly_and_briefly(message, longest_parse):
    def refuse():
        with pytest.raises(QueryError, match=message) as caught:
            parse(OVERSIZED[message])
        assert len(str(caught.value)) < 400

    assert work(refuse) < 10 * longest_parse
