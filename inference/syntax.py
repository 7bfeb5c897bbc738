"""The query language's syntax: text to a tree of terms. What the names mean is decided elsewhere.

query      = either | nothing
either     = both {"|" both}
both       = operand {"&" operand}
operand    = {"~"} ("(" either ")" | term)
term       = name | name op value | number op name | value op name op value | name ["not"] "in" "(" values ")"
"""

from __future__ import annotations

import numbers
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from inference.errors import QueryError

MAX_LENGTH = 65_536
MAX_TERMS = 512
MAX_BRACKETS = 512
# Levels of the tree: whatever walks it may recurse.
MAX_DEPTH = 64


@dataclass(frozen=True)
class Term:
    """`name op values`. The op is "" for a bare name; `at` and `values_at` are offsets of the name and the values."""

    name: str
    op: str
    values: tuple[str, ...]
    text: str
    at: int
    values_at: tuple[int, ...]


@dataclass(frozen=True)
class Not:
    operand: Expr


@dataclass(frozen=True)
class And:
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Or:
    operands: tuple[Expr, ...]


Expr = Term | Not | And | Or

_KEYWORDS = {"and": "&", "or": "|", "not": "~", "in": "in"}
_SPELLINGS = _KEYWORDS | {"&&": "&", "||": "|", "!": "~", "=": "==", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_FLIPPED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_QUOTES = {'"': '"', "'": "'", "`": "`", "\u201c": "\u201d", "\u2018": "\u2019"}
_SIGNS = r"()\[\]{},&|~!<>=≠≤≥"
_WORD = re.compile(rf"""[^\s{_SIGNS}{"".join(_QUOTES)}][^\s{_SIGNS}"`]*""")
_QUOTED = "|".join(rf"{start}(?:[^{end}\\]|\\.)*{end}" for start, end in _QUOTES.items())
_TOKEN = re.compile(
    rf"(?P<word>{_WORD.pattern})|(?P<quoted>{_QUOTED})|(?P<sign>&&|\|\||<>|[=!<>]=|[{_SIGNS}])|\S", re.DOTALL
)
_ESCAPE = re.compile(rf"""\\([\\{"".join(_QUOTES.values())}])""")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class _Token(NamedTuple):
    kind: str  # "word", "quoted", "end", or an operator in its first spelling
    value: str
    at: int
    end: int

    @property
    def is_number(self) -> bool:
        return self.kind == "word" and _NUMBER.fullmatch(self.value) is not None


def _tokens(query: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(query):
        text = match.group()
        if match.lastgroup is None:
            raise error_at(query, match.start(), "This quote is never closed.")
        if match.lastgroup == "quoted":
            yield _Token("quoted", _ESCAPE.sub(r"\1", text[1:-1]), *match.span())
        else:
            yield _Token(
                _SPELLINGS.get(text.lower(), "word" if match.lastgroup == "word" else text), text, *match.span()
            )
    yield _Token("end", "", len(query), len(query))


@dataclass
class _Group:
    """An open bracket, or the whole query: alternatives so far, each a list of what must all hold."""

    opener: _Token | None = None
    negations: int = 0
    alternatives: list[list[Expr]] = field(default_factory=lambda: [[]])

    def close(self) -> Expr:
        return _negated(_joined(Or, [_joined(And, parts) for parts in self.alternatives]), self.negations)


def _joined(kind: type[And | Or], parts: list[Expr]) -> Expr:
    flat: list[Expr] = []
    for part in parts:
        flat.extend(part.operands if isinstance(part, kind) else [part])
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def _negated(expr: Expr, times: int) -> Expr:
    return Not(expr) if times % 2 else expr


class _Parser:
    """Keeps its own stack of brackets, so that no input can exhaust Python's."""

    def __init__(self, query: str) -> None:
        self.query = query
        self.rest = _tokens(query)
        self.next = self.last = next(self.rest)
        self.terms = 0

    def take(self, *kinds: str) -> _Token | None:
        if self.next.kind not in kinds:
            return None
        self.last, self.next = self.next, next(self.rest)
        return self.last

    def expected(self, what: str, advice: str = "") -> QueryError:
        found = "the end of the query" if self.next.kind == "end" else repr(self.next.value[:40])
        return error_at(self.query, self.next.at, f"Expected {what}, but found {found}. {advice}".strip())

    def atom(self, what: str) -> _Token:
        if token := self.take("word", "quoted"):
            return token
        raise self.expected(
            what, "If that is a name or a class, put it in quotes." if self.next.value.isalpha() else ""
        )

    def expression(self) -> Expr:
        groups = [_Group()]
        while True:
            negations = 0
            while self.take("~"):
                negations += 1
            if opener := self.take(*_BRACKETS):
                if len(groups) > MAX_BRACKETS:
                    raise error_at(self.query, opener.at, f"At most {MAX_BRACKETS} brackets may be open at once.")
                groups.append(_Group(opener, negations))
                continue
            groups[-1].alternatives[-1].append(_negated(self.term(), negations))
            while (opener := groups[-1].opener) and self.take(_BRACKETS[opener.kind]):
                inner = groups.pop().close()
                groups[-1].alternatives[-1].append(inner)
            if self.take("|"):
                groups[-1].alternatives.append([])
            elif not self.take("&"):
                break
        if self.next.kind != "end":
            closer = repr(_BRACKETS[opener.kind]) if opener else "the end of the query"
            advice = "Put a name or a class with spaces in quotes." if self.next.kind == "word" else ""
            raise self.expected(f"'&', '|' or {closer}", advice)
        if opener:
            raise error_at(self.query, opener.at, "This bracket is never closed.")
        return groups[0].close()

    def term(self) -> Expr:
        first = self.atom("an attribute")
        if self.take("~"):
            if not self.take("in"):
                raise error_at(self.query, self.last.at, "Expected '&' or '|' before this, or 'in' after it.")
            return Not(self.build(first, first, "in", *self.members()))
        if self.take("in"):
            return self.build(first, first, "in", *self.members())
        if not (op := self.take(*_FLIPPED)):
            return self.build(first, first, "")
        second = self.atom("an attribute" if first.is_number else "a value")
        if upper := self.take(*_FLIPPED):
            if op.kind[0] not in "<>" or upper.kind[0] != op.kind[0]:
                raise error_at(self.query, upper.at, "A range points one way, as in 20 <= age < 30.")
            third = self.atom("a value")
            return And(
                (self.build(first, second, _FLIPPED[op.kind], first), self.build(first, second, upper.kind, third))
            )
        if first.is_number and not second.is_number:
            return self.build(first, second, _FLIPPED[op.kind], first)
        return self.build(first, first, op.kind, second)

    def members(self) -> list[_Token]:
        if not (opener := self.take(*_BRACKETS)):
            raise self.expected("a list such as (3, 8)")
        closer = _BRACKETS[opener.kind]
        values = [self.atom("a value")]
        while self.take(",") and self.next.kind != closer:
            values.append(self.atom("a value"))
        if not self.take(closer):
            raise self.expected(f"',' or {closer!r}")
        return values

    def build(self, first: _Token, name: _Token, op: str, *values: _Token) -> Term:
        self.terms += 1
        if self.terms > MAX_TERMS:
            raise error_at(self.query, first.at, f"A query may have at most {MAX_TERMS} terms.")
        text = self.query[first.at : self.last.end]
        return Term(name.value, op, tuple(v.value for v in values), text, name.at, tuple(v.at for v in values))


def parse(query: str | Mapping[str, Any]) -> Expr:
    """The tree of a query. Offsets refer to `as_text(query)`. An And never holds an And, nor an Or an Or."""
    text = as_text(query)
    if len(text) > MAX_LENGTH:
        raise QueryError(f"The query has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    if not text.strip():
        return And(())
    expr = _Parser(text).expression()
    level = [expr]
    for _ in range(MAX_DEPTH + 1):
        inner = [node for node in level if not isinstance(node, Term)]
        level = [child for node in inner for child in ([node.operand] if isinstance(node, Not) else node.operands)]
    if level:
        raise QueryError(f"The query nests '&', '|' and '~' deeper than the limit of {MAX_DEPTH} levels.")
    return expr


def quote(name: str, *, as_class: bool = False) -> str:
    """A name as a query must spell it. One that looks like a number needs quotes, unless it is a class."""
    if _WORD.fullmatch(name) and name.lower() not in _KEYWORDS and (as_class or not _NUMBER.fullmatch(name)):
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def as_text(query: str | Mapping[str, Any]) -> str:
    """A string as it is; a dict as the conjunction that it stands for."""
    if isinstance(query, str):
        return query
    if not isinstance(query, Mapping):
        raise QueryError(f"A query is a string such as 'smile & age > 60', or a dict, not {type(query).__name__}.")
    if len(query) > MAX_TERMS:
        raise QueryError(f"The query has {len(query):,} terms, and may have at most {MAX_TERMS} terms.")
    return " & ".join(_entry_text(name, value) for name, value in query.items())


def _entry_text(name: object, value: object) -> str:
    if not isinstance(name, str):
        raise QueryError(f"The keys of a query are attribute names, not {type(name).__name__}.")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, bool | np.bool_):
        return quote(name) if value else f"~{quote(name)}"
    if not isinstance(value, list | tuple | set | frozenset):
        return f"{quote(name)} == {_value_text(name, value)}"
    if not 0 < len(value) <= MAX_LENGTH:
        raise QueryError(f"The list for {name!r} has {len(value):,} values. Give at least one, and only its classes.")
    members = [_value_text(name, member) for member in value]
    return f"{quote(name)} in ({', '.join(sorted(members) if isinstance(value, set | frozenset) else members)})"


def _value_text(name: str, value: object) -> str:
    if isinstance(value, str):
        return quote(value, as_class=True)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, numbers.Real) and _is_finite(value):
        return str(value if isinstance(value, int | np.number) else float(value)).removesuffix(".0")
    found = "not finite" if isinstance(value, numbers.Real) else f"a {type(value).__name__}"
    raise QueryError(f"The value for {name!r} is {found}. Give True, False, a number, a class or a list of classes.")


def _is_finite(number: numbers.Real) -> bool:
    try:
        return bool(np.isfinite(float(number)))
    except OverflowError:
        return False


def error_at(query: str, offset: int, message: str) -> QueryError:
    """An error that shows the query, or the part of a long one, with a caret under `offset`."""
    start, end = max(0, offset - 60), offset + 60
    before = ("..." if start else "") + query[start:offset]
    after = query[offset:end] + ("..." if end < len(query) else "")
    line = "".join(char if char.isprintable() else " " for char in before + after)
    indent = sum(_columns(char) for char in line[: len(before)])
    return QueryError(f"{message}\n  {line}\n  {' ' * indent}^")


def _columns(char: str) -> int:
    return 0 if unicodedata.category(char) == "Mn" else 2 if unicodedata.east_asian_width(char) in "WF" else 1
