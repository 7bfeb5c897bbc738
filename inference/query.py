"""What a query means: its terms bound to attributes, merged and simplified."""

from __future__ import annotations

import difflib
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from inference import intervals, syntax
from inference.attribute import Attribute
from inference.errors import QueryError, UnsatisfiableError
from inference.intervals import EVERYTHING, Intervals

LARGEST = 1e36  # a bound must fit float32, as the classifiers' outputs do
_ANSWERS = {"no": 0, "false": 0, "n": 0, "0": 0, "yes": 1, "true": 1, "y": 1, "1": 1}


@dataclass(frozen=True)
class Allowed:
    """Everything that one level of a query says of one attribute."""

    attribute: Attribute
    values: Intervals
    text: str


@dataclass(frozen=True)
class All:
    parts: tuple[Query, ...]

    @property
    def text(self) -> str:
        return " & ".join(part.text for part in self.parts)


@dataclass(frozen=True)
class Either:
    parts: tuple[Query, ...]

    @property
    def text(self) -> str:
        return "(" + " | ".join(part.text for part in self.parts) + ")"


Query = Allowed | All | Either
ALWAYS = All(())


def fold(name: str) -> str:
    """The form in which names and classes are compared."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def nearest(name: str, known: Sequence[str]) -> str:
    """A sentence that suggests one of `known`, or lists them."""
    spellings = {fold(option): option for option in known}
    if close := difflib.get_close_matches(fold(name)[:100], spellings, n=1):
        return f"Did you mean {spellings[close[0]]!r}?"
    return f"There are: {', '.join(known[:50])}{', …' if len(known) > 50 else ''}." if known else "There are none."


def attribute_name(attributes: Mapping[str, Attribute], name: object, where: str) -> str:
    """The attribute that an argument names, as the bundle spells it."""
    names = {fold(known): known for known in attributes}
    if not isinstance(name, str) or fold(name) not in names:
        raise QueryError(f"{where} names {name!r:.100}, which is no attribute. {nearest(str(name), list(attributes))}")
    return names[fold(name)]


def usable_names(attributes: Mapping[str, Attribute], given: Iterable[object], where: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(attribute_name(attributes, name, where) for name in given))
    if unlearnt := [attributes[name] for name in names if not attributes[name].usable]:
        raise QueryError(f"{where} names {unlearnt[0].name!r}, which was not learnt: {unlearnt[0].scores}.")
    return names


def bind(text: str, attributes: Mapping[str, Attribute]) -> tuple[Query, frozenset[str]]:
    """The meaning of a query, and the attributes that it names. Raises if its terms plainly exclude each other."""
    binder = _Binder(text, attributes)
    return binder.bind(syntax.parse(text), negated=False), frozenset(binder.named)


def conjunction(parts: Iterable[Query]) -> Query:
    merged = _merged(All, parts)
    return merged[0] if len(merged) == 1 else All(merged)


def alternatives(query: Query) -> Iterator[str]:
    """The query with one of its ORs narrowed to one alternative, in each way."""
    parts = query.parts if isinstance(query, All) else (query,)
    for index, part in enumerate(parts):
        for choice in part.parts if isinstance(part, Either) else ():
            yield All((*parts[:index], choice, *parts[index + 1 :])).text


def _merged(kind: type[All | Either], parts: Iterable[Query]) -> tuple[Query, ...]:
    """One level of a query, with one `Allowed` for each attribute, ahead of the nested parts."""
    groups: dict[str, list[Allowed]] = {}
    nested: list[Query] = []
    for part in parts:
        for piece in part.parts if isinstance(part, kind) else [part]:
            if isinstance(piece, Allowed):
                groups.setdefault(piece.attribute.name, []).append(piece)
            else:
                nested.append(piece)
    combine, sign = (intervals.intersection, " & ") if kind is All else (intervals.union, " | ")
    merged: list[Query] = []
    for _, group in sorted(groups.items()):  # so that the order of the terms does not change the pictures
        texts = list(dict.fromkeys(leaf.text for leaf in group))
        text = sign.join(texts) if kind is All or len(texts) == 1 else f"({sign.join(texts)})"
        merged.append(_allowed(group[0].attribute, combine(leaf.values for leaf in group), text))
    return tuple(part for part in merged + nested if part != ALWAYS or kind is Either)


def _allowed(attribute: Attribute, values: Intervals, text: str) -> Query:
    start, stop = attribute.range or (0, len(attribute.classes))
    possible = intervals.overlapping(values, start, stop)
    if not possible and attribute.range and values:
        raise UnsatisfiableError(f"No image can have `{text}`: {attribute.name} runs from {start:.4g} to {stop:.4g}.")
    if not possible:
        raise UnsatisfiableError(f"No image can have `{text}`: it leaves no possible value for {attribute.name}.")
    if attribute.range:  # a classifier can read past the labels' range, so a bound out there still counts
        return ALWAYS if possible == EVERYTHING else Allowed(attribute, possible, text)
    possible = intervals.intersection([possible, ((start, stop),)])
    return ALWAYS if possible == ((start, stop),) else Allowed(attribute, possible, text)


class _Binder:
    def __init__(self, text: str, attributes: Mapping[str, Attribute]) -> None:
        self.text = text
        self.attributes = {fold(name): attribute for name, attribute in attributes.items()}
        self.named: set[str] = set()

    def bind(self, expr: syntax.Expr, negated: bool) -> Query:
        if isinstance(expr, syntax.Not):
            return self.bind(expr.operand, not negated)
        if isinstance(expr, syntax.Term):
            attribute = self.attribute(expr)
            values = self.numbers(expr, attribute) if attribute.range else self.classes(expr, attribute)
            if negated != (expr.op == "!="):
                values = intervals.complement(values)
            return _allowed(
                attribute, values, ("~({})" if expr.op else "~{}").format(expr.text) if negated else expr.text
            )
        parts, impossible = [], []
        for operand in expr.operands:
            try:
                parts.append(self.bind(operand, negated))
            except UnsatisfiableError as error:
                impossible.append(str(error))
        is_conjunction = isinstance(expr, syntax.And) != negated
        if impossible and (is_conjunction or not parts):
            raise UnsatisfiableError(" ".join(list(dict.fromkeys(impossible))[:5]))
        if is_conjunction:
            return conjunction(parts)
        merged = _merged(Either, parts)
        return ALWAYS if ALWAYS in merged else merged[0] if len(merged) == 1 else Either(merged)

    def attribute(self, term: syntax.Term) -> Attribute:
        attribute = self.attributes.get(fold(term.name))
        if attribute is None:
            advice = nearest(term.name, [known.name for known in self.attributes.values()])
            for owner in self.attributes.values():
                if owner.kind == "categorical" and fold(term.name) in map(fold, owner.classes):
                    advice = f"Did you mean {syntax.quote(owner.name)} == {syntax.quote(term.name, as_class=True)}?"
            raise syntax.error_at(self.text, term.at, f"There is no attribute {term.name[:100]!r}. {advice}")
        if not attribute.usable:
            problem = f"{attribute.name!r} was not learnt: {attribute.scores}. Check its labels, or add more."
            raise syntax.error_at(self.text, term.at, problem)
        if not term.op and attribute.kind != "binary":
            example = (
                f"> {sum(attribute.range) / 2:.3g}"
                if attribute.range
                else f"== {syntax.quote(attribute.classes[0], as_class=True)}"
            )
            problem = (
                f"{attribute.name!r} is {attribute.kind}. Compare it, as in {syntax.quote(attribute.name)} {example}."
            )
            raise syntax.error_at(self.text, term.at, problem)
        self.named.add(attribute.name)
        return attribute

    def number(self, term: syntax.Term, index: int = 0) -> float:
        number = _as_number(term.values[index])
        if number is None:
            problem = f"Expected a number, but found {term.values[index][:100]!r}."
            raise syntax.error_at(self.text, term.values_at[index], problem)
        return min(max(number, -LARGEST), LARGEST)

    def numbers(self, term: syntax.Term, attribute: Attribute) -> Intervals:
        if term.op[0] in "<>":
            return ((-math.inf, self.number(term)) if term.op[0] == "<" else (self.number(term), math.inf),)
        assert attribute.tolerance is not None
        centres = (self.number(term, index) for index in range(len(term.values)))
        return intervals.union(((x - attribute.tolerance, x + attribute.tolerance),) for x in centres)

    def classes(self, term: syntax.Term, attribute: Attribute) -> Intervals:
        if not term.op:
            return ((1, 2),)
        if term.op[0] not in "<>":
            chosen = [self.one_class(term, index, attribute) for index in range(len(term.values))]
        else:
            ranks = [rank for name in attribute.classes if (rank := _as_number(name)) is not None]
            if len(ranks) < len(attribute.classes):
                problem = f"{attribute.name!r} is {attribute.kind} and has no order. Use ==, != or in."
                raise syntax.error_at(self.text, term.at, problem)
            bound, sign = self.number(term), 1 if term.op[0] == ">" else -1
            chosen = [
                k for k, rank in enumerate(ranks) if sign * (rank - bound) > 0 or (rank == bound and "=" in term.op)
            ]
        return intervals.union(((k, k + 1),) for k in chosen)

    def one_class(self, term: syntax.Term, index: int, attribute: Attribute) -> int:
        value = term.values[index]
        if value in attribute.classes:
            return attribute.classes.index(value)
        known = _ANSWERS if attribute.kind == "binary" else {fold(name): k for k, name in enumerate(attribute.classes)}
        if fold(value) not in known:
            problem = f"{attribute.name!r} has no class {value[:100]!r}. {nearest(value, attribute.classes)}"
            raise syntax.error_at(self.text, term.values_at[index], problem)
        return known[fold(value)]


def _as_number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
