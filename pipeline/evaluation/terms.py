"""Query terms that the judge can check, and random queries made of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from inference.attribute import Attribute
from inference.classifier import Floats, Mask
from inference.syntax import quote
from pipeline.evaluation.viewer import Values

LOW, HIGH = 0.3, 0.7  # the quantiles that count as a low and a high value


@dataclass(frozen=True)
class Term:
    name: str
    text: str
    test: Callable[[Floats], Mask]

    def holds(self, values: Values) -> Mask:
        return self.test(values[self.name]) & ~np.isnan(values[self.name])

    def negated(self) -> "Term":
        return Term(self.name, f"~({self.text})" if " " in self.text else f"~{self.text}", lambda x: ~self.test(x))


def plain_terms(attribute: Attribute, labels: Floats) -> list[Term]:
    """Yes, each class, or a high and a low value."""
    name, quoted = attribute.name, quote(attribute.name)
    if attribute.kind == "binary":
        return [Term(name, quoted, lambda x: x == 1)]
    if attribute.kind == "categorical":
        texts = (f"{quoted} == {quote(one, as_class=True)}" for one in attribute.classes)
        return [Term(name, text, np.float32(k).__eq__) for k, text in enumerate(texts)]
    assert attribute.range and attribute.deviation
    known = labels[~np.isnan(labels)] if not np.isnan(labels).all() else np.array(attribute.range)
    digits = 2 - int(np.floor(np.log10(attribute.deviation)))
    # Kept inside the range, since a quantile of skewed labels can be their very end.
    inside = attribute.range[0] + attribute.deviation / 4, attribute.range[1] - attribute.deviation / 4
    low, high = (round(float(x), digits) for x in np.quantile(known, [LOW, HIGH]).clip(*inside))
    return [Term(name, f"{quoted} > {high}", lambda x: x > high), Term(name, f"{quoted} < {low}", lambda x: x < low)]


def as_query(terms: Sequence[Term]) -> str:
    return " & ".join(term.text for term in terms)


def all_hold(terms: Sequence[Term], values: Values) -> Mask:
    return np.asarray(np.all([term.holds(values) for term in terms], 0))


def random_queries(
    choices: Mapping[str, Sequence[Term]], negation: bool, random: np.random.Generator
) -> Iterator[list[Term]]:
    """Endless conjunctions over three attributes. With `negation`, one term is negated and each other may be."""
    while True:
        names = random.permutation(list(choices))[:3]
        terms = [choices[name][int(random.integers(len(choices[name])))] for name in names]
        terms = [t.negated() if negation and (i == 0 or random.random() < 1 / 3) else t for i, t in enumerate(terms)]
        yield sorted(terms, key=lambda term: term.name)
