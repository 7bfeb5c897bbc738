"""A label file of any format as text cells under headings, indexed by the row numbers that its owner sees."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from inference.errors import InputError
from pipeline.data.cells import Mask
from pipeline.data.matching import FILE_HEADING, ID_HEADING, IMAGE_SUFFIX
from pipeline.data.notes import Notes, name_rows, name_values, quoted
from pipeline.params import LabelParams

MAX_BYTES = 1 << 30
MAX_CELLS = 100_000_000
HEAD = 100  # rows in which the separator and the headings are sought
WORD = re.compile(r"\W*[\d_]*[^\W\d]")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # column i lies under headings[i]; "" is an empty cell
    headings: list[str]
    separator: str | None = None
    short: Sequence[int] = ()  # the rows that end before the last heading

    def check_short_rows(self, used: Mask, notes: Notes) -> None:
        """Only among the rows that are `used`, since a footer may well be short."""
        if len(short := self.cells.index[used & self.cells.index.isin(self.short)]):
            problem = f"{name_rows(short)}: fewer cells than the {len(self.headings)} headings"
            if self.separator == " ":
                raise InputError(f"{problem}, and spaces do not show which is missing. Write NA for an unknown value.")
            notes.append(f"{problem}; the last columns count as unknown there.")


def read_table(path: Path, params: LabelParams, notes: Notes) -> Table:
    if not path.is_file():
        raise InputError("there is no such file. Give the path of a label table, or none for one folder a class.")
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"this is not a known kind of label table. Save it as one of {', '.join(READERS)}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the file is larger than {MAX_BYTES >> 30} GiB. Leave out the columns that are not labels.")
    try:
        table = reader(path, params, notes)
    except (OSError, CalamineError, pa.ArrowException) as error:
        raise InputError(f"the file cannot be read as {path.suffix} ({error}). Check it or export it again.") from error
    if table.cells.empty:
        raise InputError("the table has no rows of labels. It needs a row of headings, then one row an image.")
    return table


def _text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"labels.encoding is {encoding!r}, which is no text encoding. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise InputError(
            f"the file is not {encoding} text ({error}). Save it as UTF-8, or set labels.encoding: "
            "cp1252 for Excel's plain CSV in Western Europe and America, utf-16 for its Unicode Text."
        ) from None


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"the table spans {rows:,} rows by {columns:,} columns, and the limit is {MAX_CELLS:,} cells. "
            "Leave out the columns that are not labels."
        )


def _read_delimited(path: Path, params: LabelParams, notes: Notes) -> Table:
    text = _text(path, params.encoding)
    if "\0" in text:
        raise InputError("the file holds NUL characters. Save it as UTF-8 text, or set labels.encoding (utf-16-le?).")
    separator = _separator(list(islice(filter(str.strip, io.StringIO(text)), HEAD)))
    headings, body = _split_headings(_split_lines(io.StringIO(text), separator), notes)
    # CelebA and R write no heading over the file names, so every row is one cell longer than the headings.
    longer = [cells for _, cells in body if len(cells) == len(headings) + 1]
    if separator.isspace() and 2 * len(longer) > len(body) and not _names_files(headings):
        if 2 * sum(cells[-1] != "" for cells in longer) > len(body):
            headings = ["", *headings]
        elif IMAGE_SUFFIX.search(longer[0][0]):
            raise InputError(
                f"the rows have one cell more than the headings, and the last is mostly empty, so "
                f"{quoted(headings[0])} could stand over the file names or the next column. Head the file names `file`."
            )
    width = len(headings)
    if long := [number for number, cells in body if any(cells[width:])]:
        raise InputError(
            f"{name_rows(long)}: more cells than the {width} headings. "
            f"Give every column a heading, and put quotes around cells that contain {separator!r}."
        )
    short = [number for number, cells in body if any(headings[len(cells) :])]
    return replace(_table(headings, body), separator=separator, short=short)


def _separator(lines: list[str]) -> str:
    """The separator that gives the most lines the same width. csv.Sniffer is misled by titles and decimal commas."""

    def agreement(separator: str) -> int:
        widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
        return max((count for width, count in widths.items() if width), default=0)

    best = max("\t;|,", key=agreement)
    if 2 * sum(best in line for line in lines) > len(lines):
        return best
    # What is left is one column, such as the scores of latents, whose cells may hold spaces.
    return " " if 2 * sum(len(line.split()) > 1 for line in lines) > len(lines) else "\t"


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            # Labels repeat, so sharing the strings saves most of the memory.
            yield start, list(map(sys.intern, map(str.strip, cells)))
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"row {start} cannot be split into cells ({error}). Check its quotation marks.") from None


def _read_workbook(path: Path, params: LabelParams, notes: Notes) -> Table:
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        if params.sheet is not None and params.sheet not in book.sheet_names:
            raise InputError(f"labels.sheet is {params.sheet!r}, but the sheets are {name_values(book.sheet_names)}.")
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        merges = path.suffix.lower() != ".ods"  # calamine does not report them for this format
        names = [params.sheet] if params.sheet else visible
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
        sheets = [sheet for sheet in sheets if sheet.height]
        if not sheets:
            return _table([], [])
        sheet = max(sheets, key=lambda sheet: sheet.height)
        if len(sheets) > 1:
            others = name_values([other.name for other in sheets if other is not sheet])
            notes.append(f"Read the longest sheet, {sheet.name!r}, and not {others}. labels.sheet chooses another.")
        _check_size(sheet.total_height, sheet.total_width)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        # A cell merged down several rows labels them all, but the file stores it in the first.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else []:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        texts = ([_cell(getattr(value, "value", value)) for value in row] for row in rows)
        return _table(*_split_headings(enumerate(texts, 1), notes))


def _read_json_lines(path: Path, params: LabelParams, notes: Notes) -> Table:
    position: dict[str, int] = {}
    body: list[Row] = []
    for number, line in enumerate(io.StringIO(_text(path, params.encoding)), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError("Expecting '{'")
            fields = {position.setdefault(key, len(position)): _cell(value) for key, value in _flatten(record)}
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"row {number} is not a JSON object: {quoted(line.strip())} ({reason}). "
                "Write one object a line, with no list around them."
            ) from None
        _check_size(len(body), len(position))
        body.append((number, [fields.get(i, "") for i in range(len(position))]))
    return _table(list(position), body)


def _flatten(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_parquet(path: Path, params: LabelParams, notes: Notes) -> Table:
    with pq.ParquetFile(path) as file:
        # Lists and embedded pictures are left on disk: they can be far larger than the labels.
        leaves = [
            leaf.path
            for leaf in file.schema
            if not leaf.max_repetition_level
            and (leaf.physical_type != "BYTE_ARRAY" or leaf.logical_type.type != "NONE")
        ]
        if others := [leaf.path for leaf in file.schema if leaf.path not in leaves]:
            notes.append(f"Set aside {name_values(others)}: lists and bytes are not labels.")
        _check_size(file.metadata.num_rows, len(leaves))
        table = file.read(leaves)
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    texts = (column.cast(pa.string()).fill_null("").to_pandas().str.strip() for column in table.columns)
    cells = pd.DataFrame(dict(enumerate(texts)))
    return Table(cells.set_axis(cells.index + 1), table.column_names)


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else sys.intern(str(value).strip())


def _names_files(cells: list[str]) -> bool:
    return any(FILE_HEADING.fullmatch(cell) or ID_HEADING.fullmatch(cell) for cell in cells)


def _split_headings(rows: Iterable[Row], notes: Notes) -> tuple[list[str], list[Row]]:
    """Find the headings below any title: the row above the data with the most words of its own."""
    filled = [row for row in rows if any(row[1])]
    if not filled:
        return [], []
    head = filled[:HEAD]
    above = list(takewhile(lambda row: not any(map(IMAGE_SUFFIX.search, row[1])), head))
    if not any(WORD.match(cell) for _, cells in above for cell in cells):
        raise InputError(f"the table starts with data in row {head[0][0]}. Add a row of headings, as in file,smile.")
    seen = Counter(cell for _, cells in head for cell in enumerate(cells))

    def likeness(index: int) -> tuple[int, bool, int]:
        cells = above[index][1]
        words = {cell for i, cell in enumerate(cells) if seen[i, cell] == 1 and WORD.match(cell)}
        named = _names_files(cells) and sum(map(bool, cells)) > 1
        return len(words) + 2 * named, named, max(i for i, cell in enumerate(cells) if cell)

    index = max(range(len(above)), key=likeness)
    if skipped := [number for number, _ in filled[:index]]:
        notes.append(f"Skipped {name_rows(skipped)} above the headings in row {filled[index][0]}.")
    return filled[index][1], filled[index + 1 :]


def _table(headings: list[str], body: list[Row]) -> Table:
    width = len(headings)
    _check_size(len(body), width)
    padded = [cells if len(cells) == width else (cells + [""] * width)[:width] for _, cells in body]
    return Table(pd.DataFrame(padded, index=[number for number, _ in body], dtype=object), headings)


READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    ".parquet": _read_parquet,
}
