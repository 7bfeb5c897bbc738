"""What the text of a column's cells says: nothing, yes or no, or a number."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inference.errors import InputError
from pipeline.data.notes import Notes, listing, name_rows, name_values, quoted

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "wahr", "vrai", "verdadero", "ja", "oui"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "falsch", "faux", "falso", "nein", "non"), 0.0),
}
SPREADSHEET_ERROR = r"#(?:n/a|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!)"


def fold(text: object) -> str:
    return unicodedata.normalize("NFKC", str(text)).casefold()


@dataclass(frozen=True)
class Cells:
    """The known cells of one column. Each distinct text is held, and so parsed, once."""

    name: str
    rows: NDArray[np.int64]  # [R] row numbers in the file
    codes: NDArray[np.int64]  # [R] indices into `texts`, -1 for unknown
    texts: pd.Series  # [D] as written
    keys: pd.Series  # [D] folded, for comparing
    counts: NDArray[np.int64]  # [D]

    @classmethod
    def of(cls, name: str, column: pd.Series, missing: Collection[str], notes: Notes) -> Self:
        """`missing` are the folded texts that mean unknown."""
        codes, distinct = pd.factorize(column)
        # JSON can hold half a surrogate pair, and so can a folder's name in another encoding. Arrow cannot.
        texts = pd.Series(
            [text.encode(errors="backslashreplace").decode() for text in distinct.tolist()], dtype="string[pyarrow]"
        )
        plain = not texts.str.contains("[^ -~]").any()
        keys = texts.str.lower() if plain else texts.map(fold).astype(texts.dtype)
        every = cls(name, column.index.to_numpy(), codes, texts, keys, np.bincount(codes, minlength=len(texts)))
        filled = every._only((keys != "").to_numpy(bool))
        marked = filled.keys.isin(missing) | filled.keys.str.fullmatch(SPREADSHEET_ERROR)
        return filled.without(marked.to_numpy(bool), notes)

    def without(self, unknown: Mask, notes: Notes) -> Self:
        if unknown.any():
            rows = name_rows(self.rows[self._positions(unknown)])
            notes.append(f"Column {self.name!r}: {name_values(self.texts[unknown])} means unknown in {rows}.")
        return self._only(~unknown)

    def _only(self, kept: Mask) -> Self:
        codes = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[self.codes]
        return replace(self, codes=codes, texts=self.texts[kept], keys=self.keys[kept], counts=self.counts[kept])

    def _positions(self, which: Mask) -> NDArray[np.int64]:
        return np.flatnonzero(np.append(which, False)[self.codes])

    def share(self, which: Mask) -> float:
        return float(self.counts[which].sum() / self.counts.sum())

    def spread(self, values: Floats) -> Floats:
        """One value a distinct text → one value a row."""
        return np.append(values, np.nan)[self.codes]

    def where(self, which: Mask) -> str:
        found = self._positions(which)
        places = (f"{quoted(self.texts.iloc[self.codes[i]])} in row {self.rows[i]}" for i in found)
        return listing(places, len(found), 3)


def numbers(cells: Cells, decimal: str | None, semicolons: bool) -> Floats:
    """Each text as a number, NaN where it is none. 1,234 is read as the rest of its column says, or refused."""
    keys = cells.keys.str.replace("\u2212", "-")
    point = _parse(keys, ".", ",")
    if decimal == "." or not (decimal or semicolons or keys.str.contains(",", regex=False).any()):
        return point
    comma = _parse(keys, ",", ".")
    if decimal == ",":
        return comma
    has_point, has_comma = ~np.isnan(point), ~np.isnan(comma)
    says_point, says_comma = (has_point & ~has_comma).any(), (has_comma & ~has_point).any()
    doubtful = has_point & has_comma & (point != comma)
    if doubtful.any() and says_point == says_comma:
        raise InputError(
            f"column {cells.name!r}: in {cells.where(doubtful)}, the mark could set off decimals or thousands. "
            "Set labels.decimal to '.' or ','."
        )
    return np.where(has_comma & (says_comma | ~has_point), comma, point)


def stand_ins(values: Floats, missing: Collection[str]) -> Mask:
    """Which numbers mean unknown, however they are written: a column of floats has -1 as -1.0."""
    return np.isin(values, _parse(pd.Series(list(missing), dtype="string[pyarrow]"), ".", ","))


def _parse(keys: pd.Series, decimal: str, thousands: str) -> Floats:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{3}})+)"
    valid = keys.str.fullmatch(rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?(?: ?%)?")
    plain = keys[valid].str.replace(f"[{thousands} '’%]", "", regex=True).str.replace(decimal, ".", regex=False)
    values = np.full(len(keys), np.nan)
    values[valid.to_numpy(bool)] = plain.astype("float64[pyarrow]").to_numpy(float)
    values[keys.str.endswith("%").to_numpy(bool)] /= 100
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def truths(cells: Cells, values: Floats) -> Floats:
    """Each text as the probability of yes, NaN where it is none. `values` are the texts as numbers."""
    result = np.where((values >= 0) & (values <= 1), values, np.nan)
    # Beside 0, the value -1 is something else: often "uncertain".
    if not (values == 0).any():
        result[values == -1] = 0
    words = np.isnan(values)
    result[words] = cells.keys[words].map(TRUTH).to_numpy(float, na_value=np.nan)
    return result
