"""What queries mean, through `Engine.satisfies`."""

import operator
import sys

import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

from inference import QueryError, UnsatisfiableError

T = np.random.default_rng(0).standard_normal((400, toy.DIM)).clip(-2.3, 2.3)  # so that every age is within its range
Z = toy.ORIGIN + toy.SPREAD * T
AGE = 40 + 12 * (0.6 * T[:, 1] + 0.8 * T[:, 2])
HAIR, DIGIT = np.array(toy.HAIR)[T[:, 3:7].argmax(1)], np.array([1, 2, 10])[T[:, 7:10].argmax(1)]
ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

# Each strategy gives a query's text with its truth for every latent, worked out without the engine.
ages, orders = st.integers(-10, 90), st.sampled_from(sorted(ORDER))
terms = st.one_of(
    st.sampled_from([("smile", T[:, 0] > 0), ("GLASSES", T[:, 1] > 0), ("frown == no", T[:, 0] > 0)]),
    st.builds(lambda op, x: (f"age {op} {x}", ORDER[op](AGE, x)), orders, ages),
    st.builds(lambda a, b: (f"{a} <= age < {b}", (a <= AGE) & (b > AGE)), ages, ages),
    ages.map(lambda x: (f"age == {x}", abs(AGE - x) < toy.AGE_TOLERANCE)),
    ages.map(lambda x: (f"age != {x}", abs(AGE - x) > toy.AGE_TOLERANCE)),
    st.sampled_from(toy.HAIR).map(lambda name: (f"hair != '{name.upper()}'", name != HAIR)),
    st.lists(st.sampled_from(toy.HAIR), min_size=1, max_size=4).map(lambda xs: (f"hair in {xs}", np.isin(HAIR, xs))),
    st.builds(lambda op, x: (f"digit {op} {x}", ORDER[op](DIGIT, x)), orders, st.integers(0, 11)),
)
queries = st.recursive(
    terms,
    lambda inner: st.one_of(
        inner.map(lambda a: (f"~({a[0]})", ~a[1])),
        st.builds(lambda a, b: (f"({a[0]} & {b[0]})", a[1] & b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]} or {b[0]})", a[1] | b[1]), inner, inner),
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(queries)
def test_a_query_means_what_logic_says_and_margins_only_narrow_it(engine, query):
    text, truth = query
    assert np.array_equal(engine.satisfies(Z, text, guidance_scale=0), truth)
    usual, wide = (engine.satisfies(Z, text, guidance_scale=scale) for scale in (1, 3))
    assert (wide <= usual).all() and (usual <= truth).all()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(queries, queries)
def test_de_morgan_holds_with_margins(engine, a, b):
    a, b = f"({a[0]})", f"({b[0]})"
    for left, right in ((f"~({a} & {b})", f"~{a} | ~{b}"), (f"~({a} | {b})", f"~{a} & ~{b}")):
        assert np.array_equal(engine.satisfies(Z, left), engine.satisfies(Z, right))


def test_each_attribute_has_its_own_margin(engine):
    found = engine.satisfies(Z, "smile & age > 40", guidance_scale={"Age": 5})
    assert np.array_equal(found, (4 * T[:, 0] > toy.LOGIT_MARGIN) & (AGE > 40 + 5 * toy.AGE_MARGIN))


@pytest.mark.parametrize(
    ("query", "edge"),
    [("age < 20", 0.65 * 20), ("age < 50", 40 - 1.28 * 12), ("age < 79", 79 - 40 * toy.AGE_MARGIN)],
    ids=["a rare range loses 35%", "a common one keeps a tenth of the prior", "a wide one has its whole margin"],
)
def test_a_margin_leaves_its_range_reachable(engine, query, edge):
    around = np.concatenate([toy.latents(t2=(edge + step - 40) / 9.6) for step in (-0.7, 0.7)])
    assert list(engine.satisfies(around, query, guidance_scale=40)) == [True, False]


def test_a_bound_at_the_end_of_the_range_still_counts(engine):
    ninety = toy.latents(t2=50 / 9.6)
    assert engine.classify(ninety)["age"] == pytest.approx(90, abs=0.01)
    assert [engine.satisfies(ninety, q)[0] for q in ("age == 79", "age < 85", "age > 70")] == [False, False, True]


def test_a_dict_and_any_order_give_the_same_images(engine):
    forms = {"smile": True, "age": 30, "hair": ["blond"]}, "hair == blond and AGE = 30 and smile"
    assert np.array_equal(*(engine.sample(query, num_images=4, seed=0) for query in forms))


@pytest.mark.parametrize(
    ("query", "place", "advice"),
    [
        ("smile & glases", "glases", "Did you mean 'glasses'"),
        ("smile & blond", "blond", "hair == blond"),
        ("hair in (black, blnd)", "blnd", "Did you mean 'blond'"),
        ("age > old", "old", "Expected a number"),
        ("age > nan", "nan", "Expected a number"),
        ("smile | age", "age", "age > 40"),
        ("smile & hair > 3", "hair", "no order"),
        ("smile & noise", "noise", "not learnt"),
        ("age > 200 & smil", "smil", "Did you mean 'smile'"),
    ],
)
def test_an_error_points_at_the_place(engine, query, place, advice):
    with pytest.raises(QueryError, match=advice) as error:
        engine.compose(query)
    *_, line, caret = str(error.value).splitlines()
    assert line[caret.index("^") :].startswith(place)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("glasses & smile & ~smile", ["smile & ~smile"]),
        ("glasses & age > 60 & age < 30", ["age > 60 & age < 30"]),
        ("glasses & age > 200", ["age > 200", "0 to 80"]),
        ("glasses & digit not in (1, 2, 10)", ["digit"]),
        ("glasses & smile & hair == blond & frown", ["`smile`", "`frown`"]),
    ],
)
def test_an_impossible_query_names_only_the_terms_in_conflict(engine, query, named):
    with pytest.raises(UnsatisfiableError) as error:
        engine.compose(query)
    assert all(text in str(error.value) for text in named) and "glasses" not in str(error.value)
    assert not engine.satisfies(Z, query).any()


def test_work_grows_linearly_with_the_terms(engine):
    def calls(pairs):
        query, count = " & ".join(f"(smile | age > {20 + k / 10})" for k in range(pairs)), 0

        def tally(*_):
            nonlocal count
            count += 1

        sys.setprofile(tally)
        try:
            latents = engine.sample(query, seed=0, check=False)
        finally:
            sys.setprofile(None)
        assert engine.satisfies(latents, query).all()
        return count

    assert calls(120) < 4.4 * calls(30)
