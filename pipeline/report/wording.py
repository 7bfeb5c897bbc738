"""Numbers as text, and the verdicts that follow from them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

MISSING = "–"
STRONG = 0.5  # the share of a constant answer's error that a strong model makes at most
LEVEL = 1.1  # costs within this ratio of each other are called about equal
NEAR_ORACLE = 2.0  # noise floors


class Verdict(NamedTuple):
    tone: str  # good, fair or bad: a class in the style sheet
    text: str


def known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def number(value: Any) -> str:
    """Three significant digits, in whatever units the labels have."""
    if not known(value):
        return MISSING
    if value and not 1e-4 <= abs(value) < 1e7:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if value else "0"


def percent(value: Any) -> str:
    return f"{100 * value:.1f}".removesuffix(".0") + "%" if known(value) else MISSING


def score(attribute: Mapping[str, Any], key: str) -> str:
    value = attribute[key]
    return percent(value) if attribute["metric"] == "accuracy" else "±" * known(value) + number(value)


def trust(attribute: Mapping[str, Any]) -> Verdict:
    """Names the first weak link. Errors are measured against a constant's, since 95% is poor for a rare attribute."""

    def weak(key: str) -> bool:
        error, constant = (1 - x if attribute["metric"] == "accuracy" else x for x in (attribute[key], baseline))
        return bool(error > STRONG * constant)

    baseline = attribute["constant"]
    if not attribute["usable"]:
        return Verdict("bad", "Not learnt")
    if not known(attribute["judge"]) or not known(attribute["judge_on_reconstructions"]):
        return Verdict("fair", "Unchecked")
    if weak("judge"):
        return Verdict("fair", "Weak judge")
    if weak("judge_on_reconstructions"):
        return Verdict("fair", "Lost by the generator")
    return Verdict("fair", "Weak classifier") if weak("classifier") else Verdict("good", "Reliable")


def compare(ours: float, rival: float) -> Verdict:
    """The default's cost against a rival's. Less is better."""
    if not known(ours) or not known(rival):
        return Verdict("fair", "not measured")
    low, high = sorted((max(ours, 0), max(rival, 0)))
    if high <= LEVEL * low:
        return Verdict("fair", "about equal")
    times = f"{number(high / low)}× " if high < 1000 * low else ""
    return Verdict("good", f"{times}lower") if ours < rival else Verdict("bad", f"{times}higher")


def near_oracle(query: Mapping[str, Any]) -> bool:
    return bool(query["oracle_distance"] <= NEAR_ORACLE * query["noise_floor"])


def closest_pair(cosines: Mapping[str, Any]) -> tuple[str, str, float] | None:
    """The two directions that are nearest to parallel or opposite, and their cosine."""
    names, matrix = cosines["names"], np.array(cosines["matrix"])
    if len(names) < 2:
        return None
    rows, columns = np.triu_indices(len(names), 1)
    best = np.abs(matrix[rows, columns]).argmax()
    return names[rows[best]], names[columns[best]], float(matrix[rows[best], columns[best]])
