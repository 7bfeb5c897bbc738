"""What kind of attribute a column is, and its values as that kind."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from inference.errors import InputError
from pipeline.data.cells import Cells, Floats, fold, truths
from pipeline.data.labels import Column, Kind
from pipeline.data.notes import Notes, name_values

MAX_CLASSES = 1000
MAX_CODES = 12  # whole numbers with more distinct values are a quantity, unless the heading says otherwise

CLASS_NAME = re.compile(r"(.*_)?(digit|label|class|category|type|group|cluster|species|breed)(_id|_idx|_index)?")
QUANTITY_NAME = re.compile(
    r"(.*_)?(age|years?|count|number_of|num|size|width|height|length|thickness|weight|area|angle|yaw|pitch|roll|slant"
    r"|brightness|price|rating)(_.*)?"
)
IDENTIFIER_NAME = re.compile(r"(.*_)?(id|uuid|idx|index|url|path|file|filename|hash|md5)|unnamed_\d+|index_level_\d+")
SPLIT_NAME = re.compile(r"split|partition|fold|subset")
DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:[t ].*)?"


class NotAnAttributeError(InputError):
    """A column holds nothing to learn. It is set aside, unless params ask for it."""


def check_heading(name: str) -> None:
    if IDENTIFIER_NAME.fullmatch(name) and not CLASS_NAME.fullmatch(name):
        raise NotAnAttributeError("its heading says that it is an identifier")
    if SPLIT_NAME.fullmatch(name):
        raise NotAnAttributeError("its heading says that it divides the dataset")


def infer_kind(cells: Cells, values: Floats, notes: Notes) -> Kind:
    """`values` are the texts as numbers. A few odd cells leave the kind as it is, so that they get reported."""
    numeric = ~np.isnan(values)
    truth = truths(cells, values)
    quantity = bool(QUANTITY_NAME.fullmatch(cells.name))
    hard = (truth == 0) | (truth == 1)
    # M/F and N/S/E/W are not yes and no.
    letters = cells.keys.isin(["y", "n", "t", "f"]).to_numpy(bool)
    if hard.all() or (cells.share(hard & ~numeric & ~letters) >= 0.9):
        return "binary"
    if cells.share(numeric | hard) <= 0.5 or not numeric.any():
        _check_categories(cells)
        return "categorical"
    distinct = np.unique(values[numeric])
    if (distinct != np.round(distinct)).any():
        if quantity or distinct[0] < 0 or distinct[-1] > 1:
            return "continuous"
        notes.append(f"Column {cells.name!r} lies in 0..1 and is read as the probability of yes; see labels.kinds.")
        return "binary"
    if cells.name == "seed" and len(distinct) == cells.counts.sum() and distinct[-1] > 2**24:
        raise NotAnAttributeError("it holds random seeds")
    if CLASS_NAME.fullmatch(cells.name) and not (quantity and len(distinct) > MAX_CODES):
        return "categorical"
    if quantity:
        return "continuous"
    if cells.share(hard) >= 0.9 and (not (~hard & numeric).any() or cells.counts[~hard].sum() == 1):
        return "binary"
    if len(distinct) <= MAX_CODES and distinct[-1] - distinct[0] <= MAX_CODES:
        notes.append(f"Column {cells.name!r} holds a few whole numbers, which are read as classes; see labels.kinds.")
        return "categorical"
    steps = np.diff(cells.spread(values))
    if len(steps) >= 10 and (steps > 0).all() and np.median(steps) == 1:
        raise NotAnAttributeError("it numbers the rows")
    return "continuous"


def _check_categories(cells: Cells) -> None:
    distinct, total = cells.keys.nunique(), cells.counts.sum()
    examples = name_values(cells.texts.iloc[:2])
    if cells.keys.str.match(r"\[.*\]$").all():
        raise NotAnAttributeError(f"it holds lists, such as {examples}, and an attribute needs one value an image")
    if cells.keys.str.fullmatch(DATE).all():
        raise NotAnAttributeError(f"it holds dates, such as {examples}")
    if distinct > min(MAX_CLASSES, max(2, total / 2)) or cells.keys.str.len().mean() > 60:
        raise NotAnAttributeError(
            f"with {distinct:,} values in {total:,} rows, such as {examples}, it looks like free text or identifiers"
        )


def as_kind(cells: Cells, values: Floats, kind: Kind) -> tuple[Floats, tuple[str, ...]]:
    """Each text's value in a column of this kind, and the classes."""
    if kind == "categorical":
        return _classes(cells, values)
    result = truths(cells, values) if kind == "binary" else values
    if (odd := np.isnan(result)).any():
        expected = "yes, no or a probability" if kind == "binary" else "a number"
        other = "labels.kinds, labels.positive" if kind == "binary" else "labels.kinds"
        raise InputError(
            f"column {cells.name!r} is {kind}, but {cells.where(odd)} is not {expected}. Correct or empty the cell, "
            f"add its text to labels.missing, or see {other} and labels.ignore."
        )
    return result, ()


def _classes(cells: Cells, values: Floats) -> tuple[Floats, tuple[str, ...]]:
    """Classes keep their commonest spelling. 7 and 7.0 are one class."""
    whole = ((values == np.round(values)) & (np.abs(values) < 2**53)).all()  # a float loses a longer number's end
    texts = [str(int(value)) for value in values] if whole else [_tidy(text) for text in cells.texts]
    spelling: dict[str, str] = {}
    for _, text in sorted(zip(-cells.counts, texts, strict=True)):
        spelling.setdefault(_key(text), text)
    if len(spelling) > MAX_CLASSES:
        raise NotAnAttributeError(f"it has {len(spelling):,} classes, and the limit is {MAX_CLASSES:,}")
    order = sorted(spelling, key=int if whole else lambda key: fold(spelling[key]))
    index = {key: i for i, key in enumerate(order)}
    return np.array([index[_key(text)] for text in texts], dtype=float), tuple(spelling[key] for key in order)


def _key(name: object) -> str:
    """As in queries, letter case does not count, and a space matches _."""
    return "_".join(fold(name).split())


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def as_yes_or_no(cells: Cells, values: Floats, yes: Sequence[object], no: Sequence[object], notes: Notes) -> Floats:
    """Each text's value when params name the classes that mean yes, or no, or both."""
    codes, classes = _classes(cells, values)
    keys = [_key(name) for name in classes]
    if absent := [name for name in (*yes, *no) if _key(name) not in keys]:
        raise InputError(
            f"column {cells.name!r} has no class {name_values(absent)}, which labels.positive or labels.negative "
            f"names. Its classes are {name_values(classes, 20)}."
        )
    is_yes, is_no = (np.isin(keys, [_key(name) for name in names])[codes.astype(int)] for names in (yes, no))
    if (is_yes & is_no).any():
        raise InputError(f"column {cells.name!r}: a class is in both labels.positive and labels.negative. Keep one.")
    rest = np.nan if yes and no else float(bool(no))
    result = np.select([is_yes, is_no], [1.0, 0.0], rest)
    if (neither := np.isnan(result)).any():
        notes.append(f"Column {cells.name!r}: {cells.where(neither)} is neither positive nor negative, so unknown.")
    return result


def learnable(column: Column, min_examples: int | None, notes: Notes) -> Column:
    """The column without its classes that have too few examples. Raises if nothing is left to tell apart."""
    name, known = column.name, column.values[column.known]
    if not len(known):
        raise NotAnAttributeError("it has no value for any image")
    if column.kind == "binary":
        yes = int((known >= 0.5).sum())
        fewer, answer = min((yes, "yes"), (len(known) - yes, "no"))
        if not fewer:
            raise NotAnAttributeError(f"it has one value: none of its {len(known):,} images is a {answer}")
        if fewer < (min_examples or 10):
            notes.append(f"Column {name!r} has too few examples of {answer} ({fewer}) to be learnt well. Label more.")
        return column
    if known.min() == known.max():
        value = column.classes[int(known[0])] if column.classes else f"{known[0]:g}"
        raise NotAnAttributeError(f"it has one value, {value!r}, for all its {len(known):,} images")
    return _without_rare_classes(column, min_examples, notes) if column.classes else column


def _without_rare_classes(column: Column, min_examples: int | None, notes: Notes) -> Column:
    counts = Counter(column.values[column.known].astype(int).tolist())
    # A tenth of an even share, so that a small table keeps its small classes.
    needed = min_examples or int(np.clip(counts.total() // (10 * len(counts)), 2, 20))
    # The two largest classes stay whatever their size: without them there is no attribute.
    largest = sorted(counts, key=lambda code: (-counts[code], code))[:2]
    kept = sorted({*largest, *(code for code in counts if counts[code] >= needed)})
    for code in sorted(counts):
        if counts[code] < needed:
            fate = "It may not be learnt well" if code in kept else "Its images count as unknown"
            notes.append(
                f"Column {column.name!r}: class {column.classes[code]!r} has too few examples ({counts[code]}, and "
                f"needs {needed}). {fate}. Label more, merge it with another class, or set labels.min_examples."
            )
    recode = np.full(len(column.classes) + 1, np.nan, dtype=np.float32)
    recode[kept] = np.arange(len(kept))
    values = recode[np.where(column.known, column.values, -1).astype(int)]
    return Column(column.name, column.kind, values, tuple(column.classes[code] for code in kept))
