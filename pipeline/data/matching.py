"""Which image each row of a label table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inference.errors import InputError
from pipeline.data.folder import SUFFIXES
from pipeline.data.notes import name_values, quoted

IMAGE_SUFFIX = re.compile(f"(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})$", re.IGNORECASE)
FILE_HEADING = re.compile(
    r"(image|img|photo|picture|file|path)s?([\W_]*(file|name|path|id|index|number|no))*", re.IGNORECASE
)
ID_HEADING = re.compile(r"id|name|key", re.IGNORECASE)
NO_IMAGE = -1

Images = NDArray[np.int64]  # for each row, an index into the images' names, or NO_IMAGE
Index = dict[str, list[int]]


def _exact(name: str) -> str:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _stem(name: str) -> str:
    return IMAGE_SUFFIX.sub("", name.casefold())


def _number(name: str) -> str:
    """A spreadsheet saves the id 00012 as 12 or 12.0."""
    return re.sub(r"(^|/)0*([0-9]+)(\.0+)?$", r"\1\2", _stem(name))


# Ways to compare two names, strictest first.
SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.casefold, _stem, _number)


class Matcher:
    """Matches cells to `names`, which are paths relative to a folder called `root`."""

    def __init__(self, names: Sequence[str], root: str) -> None:
        self.names = names
        self._paths = [_exact(name) for name in names]
        self._root = _exact(root).casefold()
        self._index = cache(self._build_index)

    def _build_index(self, level: int) -> tuple[Index, Index]:
        """Images by their whole path, and by their path less some leading folders."""
        whole: Index = defaultdict(list)
        tails: Index = defaultdict(list)
        for image, path in enumerate(map(SPELLINGS[level], self._paths)):
            whole[path].append(image)
            while path := path.partition("/")[2]:
                tails[path].append(image)
        return whole, tails

    def _find(self, cell: str) -> tuple[list[int], str, int]:
        """The images that a cell may mean, the foreign folders dropped from it, and how loosely it matched."""
        parts = _exact(cell).split("/")
        for start in range(len(parts)):
            path = "/".join(parts[start:])
            for level, spell in enumerate(SPELLINGS):
                whole, tails = self._index(level)
                key = spell(path)
                # With both paths shortened, dogs/1.jpg would match cats/1.jpg.
                if found := whole.get(key) or (start == 0 and tails.get(key)):
                    foreign = start > 0 and parts[start - 1].casefold() != self._root
                    return found, "/".join(parts[:start]) if foreign else "", level
        return [], "", 0

    def match(self, cells: pd.Series) -> Images:
        """An image goes to the rows that name it best: 1.png gets nothing when another row says 1.jpg."""
        claims: dict[int, list[tuple[tuple[bool, int], str, int]]] = defaultdict(list)
        for position, cell in enumerate(cells.tolist()):
            found, folder, level = self._find(cell)
            if len(found) > 1:
                raise InputError(
                    f"row {cells.index[position]}: {quoted(cell)} could be any of "
                    f"{name_values([self.names[image] for image in found])}. Write its path within the image folder."
                )
            if found:
                claims[found[0]].append(((bool(folder), level), folder, position))
        images = np.full(len(cells), NO_IMAGE, dtype=np.int64)
        for image, rivals in claims.items():
            best, first_folder, first = min(rivals)
            for rank, folder, position in rivals:
                if rank != best:
                    continue
                if folder != first_folder:
                    raise InputError(
                        f"rows {cells.index[first]} and {cells.index[position]} name different files, "
                        f"{name_values(cells.iloc[[first, position]])}, and either could be the image "
                        f"{quoted(self.names[image])}. Write paths within the image folder."
                    )
                images[position] = image
        return images


def match_rows(cells: pd.DataFrame, headings: list[str], matcher: Matcher, chosen: int | None) -> tuple[int, Images]:
    """The column that names the images, and each row's image."""
    groups = [[chosen]] if chosen is not None else _candidates(cells, headings)
    for group in groups:
        matches = {column: matcher.match(cells[column]) for column in group}
        found = [column for column in group if (matches[column] != NO_IMAGE).any()]
        found = [column for column in found if FILE_HEADING.fullmatch(headings[column])] or found
        if any((matches[column] != matches[found[0]]).any() for column in found):
            raise InputError(
                f"columns {name_values([headings[column] for column in found])} each name images. "
                "Set labels.file_column to the one that the labels describe."
            )
        if found:
            return found[0], matches[found[0]]
    images = f"The images are called {name_values(matcher.names, 3)}."
    if tried := [column for group in groups for column in group]:
        raise InputError(
            f"no row names an image: column {quoted(headings[tried[0]])} holds {name_values(cells[tried[0]], 3)}. "
            f"{images} Check that the table belongs to this folder, or set labels.file_column."
        )
    raise InputError(
        f"none of the columns {name_values(headings)} holds file names. {images} "
        "Add a file_name column, or set labels.file_column."
    )


def _candidates(cells: pd.DataFrame, headings: list[str]) -> list[list[int]]:
    """Columns that may name the images, likeliest group first.

    Plain numbers need a heading that says so, since ages and row numbers also match 00026.jpg.
    """
    sample = cells.iloc[:: max(1, len(cells) // 200)]
    values = [[cell for cell in sample[column] if cell] for column in cells]

    def mostly(test: Callable[[str], object]) -> list[int]:
        return [i for i, column in enumerate(values) if 2 * sum(bool(test(cell)) for cell in column) > len(column)]

    if files := mostly(IMAGE_SUFFIX.search):
        return [files]
    words = mostly(re.compile(r"[^\W\d]|^0\d").search)
    return [
        [i for i, heading in enumerate(headings) if FILE_HEADING.fullmatch(heading)],
        [i for i, heading in enumerate(headings) if ID_HEADING.fullmatch(heading)],
        [i for i in words if 2 * len(set(values[i])) > len(values[i])],
    ]
