"""From a label table, or one folder a class, to the attributes of a list of images."""

import difflib
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inference.dataset.record import Record, Stated
from inference.errors import InputError
from pipeline.data.cells import Cells, Floats, fold, numbers, stand_ins
from pipeline.data.kinds import NotAnAttributeError, as_kind, as_yes_or_no, check_heading, infer_kind, learnable
from pipeline.data.labels import Column, Kind
from pipeline.data.matching import FILE_HEADING, NO_IMAGE, Images, Matcher, match_rows
from pipeline.data.notes import Notes, listing, name_rows, name_values, quoted
from pipeline.data.table import Table, read_table
from pipeline.params import LabelParams

FOLDER_ATTRIBUTE = "label"
SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def attribute_name(heading: str) -> str:
    """Lower case, with _ for spaces and punctuation, so that it can stand in a query and name a file."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in fold(heading))
    return "_".join(kept.split())


def read_attributes(
    root: str | Path,
    names: Sequence[str],
    source: str | Path | None,
    params: LabelParams,
    notes: Notes,
    unreadable: Collection[str] = (),
) -> list[Column]:
    """The attributes of the images `names` under `root`, from the table `source` or else from their folders.

    Whatever is skipped or guessed is appended to `notes`, also when an error follows.
    """
    root, source = Path(root), Path(source or root)
    try:
        if not source.is_dir():
            table = read_table(source, params, notes)
            # Unreadable images take part, so that their rows cannot pass to an image with a similar name.
            matcher = Matcher([*names, *unreadable], root.resolve().name)
            file_column, images = _match(table, matcher, len(names), params, notes)
        elif source.resolve() == root.resolve():
            classes = _folder_classes(names, notes)
            if not any(classes):
                return []
            table = Table(pd.DataFrame({0: names, 1: classes}, dtype=object), ["file_name", FOLDER_ATTRIBUTE])
            file_column, images = 0, np.arange(len(names))
            params = params.model_copy(update={"missing": []})
        else:
            raise InputError("this is a folder, but not the image folder. Give a label table, or none.")
        stated = _stated(source)
        columns = table_columns(table, file_column, images, len(names), params, notes, source.is_dir(), stated)
        if not columns and not source.is_dir():
            raise InputError("no column is usable as an attribute. labels.kinds takes one that was set aside.")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return columns


def _stated(source: Path) -> Mapping[str, Stated | None]:
    """By heading, what `lcg dataset` says of the columns of a table that it wrote."""
    with suppress(InputError, OSError):  # other programs write a dataset.json too
        if source.name == "labels.csv" and (record := Record.read(source.parent)):
            return {fold(heading): column for heading, column in record.columns.items()}
    return {}


def _folder_classes(names: Sequence[str], notes: Notes) -> list[str]:
    """An image's class is its first folder, not counting a wrapper around all of them or train, val and test."""
    paths = [tuple(name.split("/")[:-1]) for name in names]
    ordinary = Counter(path[:-1] for path in set(paths) if path and path[-1].lower() not in SPLIT_FOLDERS)

    def counted(path: tuple[str, ...]) -> list[str]:
        # Beside bus/ and car/, the images in train/ show trains.
        is_class = bool(path) and path[-1].lower() == "train" and ordinary[path[:-1]] > 1
        return [part for part in path if part.lower() not in SPLIT_FOLDERS] + [*path[-1:]] * is_class

    folders = list(map(counted, paths))
    depth = len(os.path.commonprefix([parts for parts in folders if parts]))
    classes = [parts[depth] if len(parts) > depth else "" for parts in folders]
    if not any(classes):
        notes.append("No labels: there is no table, and the images are not in one folder a class.")
    elif loose := [name for name, label in zip(names, classes, strict=True) if not label]:
        notes.append(f"In no class folder, and so unlabelled: {name_values(loose)}.")
    return classes


def _match(table: Table, matcher: Matcher, readable: int, params: LabelParams, notes: Notes) -> tuple[int, Images]:
    chosen = None
    if params.file_column is not None:
        chosen = _locate(params.file_column, "file_column", [attribute_name(heading) for heading in table.headings])
    column, images = match_rows(table.cells, table.headings, matcher, chosen)
    heading = table.headings[column]
    if heading in (Path(name).stem for name in matcher.names) and not FILE_HEADING.fullmatch(heading):
        raise InputError(f"the table starts with data: {quoted(heading)} names an image. Add a row of headings.")
    for lost, reason in ((images == NO_IMAGE, "without an image"), (images >= readable, "whose image is unreadable")):
        if count := int(lost.sum()):
            rows = (f"row {row} ({quoted(cell)})" for row, cell in table.cells[column][lost].items())
            notes.append(f"Skipped {count:,} {'row' if count == 1 else 'rows'} {reason}: {listing(rows, count)}.")
    images[images >= readable] = NO_IMAGE
    labelled = np.bincount(images[images != NO_IMAGE], minlength=readable)
    if (repeated := np.isin(images, np.flatnonzero(labelled > 1))).any():
        notes.append(f"Merged {name_rows(table.cells.index[repeated])}, which name an image more than once.")
    if len(rowless := np.flatnonzero(labelled == 0)):
        examples = listing((quoted(matcher.names[int(image)]) for image in rowless), len(rowless), 3)
        notes.append(f"No row for {len(rowless):,} of {readable:,} images, which stay unlabelled: {examples}.")
    return column, images


def _locate(wanted: str, key: str, *namings: list[str]) -> int:
    """The position of the column that `labels.<key>` calls `wanted`."""
    name = attribute_name(wanted)
    for names in namings:
        if name in names:
            return names.index(name)
    close = difflib.get_close_matches(name, namings[0], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {name_values(namings[0], 50)}."
    raise InputError(f"labels.{key} names {wanted!r}, and there is no such column. {hint}")


def table_columns(
    table: Table,
    file_column: int,
    images: Images,
    count: int,
    params: LabelParams,
    notes: Notes,
    classes: bool,
    stated: Mapping[str, Stated | None] | None = None,
) -> list[Column]:
    """The table's attributes, sorted by name. With `classes`, they are categorical unless params say otherwise.

    Columns with a `stated` kind need no guessing, and those stated to have none are used only on request.
    """
    headings = [attribute_name(heading) for heading in table.headings]
    known = {i: stated[key] for i, key in enumerate(map(fold, table.headings)) if stated and key in stated}
    names = list(headings)
    for old, new in params.rename.items():
        if not attribute_name(new):
            raise InputError(f"labels.rename gives {old!r} the name {new!r}. Use one with letters or digits.")
        names[_locate(old, "rename", headings)] = attribute_name(new)
    kinds = {_locate(name, "kinds", headings, names): kind for name, kind in params.kinds.items()}
    yes = {_locate(name, "positive", headings, names): found for name, found in params.positive.items()}
    no = {_locate(name, "negative", headings, names): found for name, found in params.negative.items()}
    chosen = {_locate(name, "columns", headings, names) for name in params.columns or []}
    ignored = {_locate(name, "ignore", headings, names) for name in params.ignore}
    asked = {*chosen, *kinds, *yes, *no}
    used = sorted((chosen or set(range(len(names))) - {file_column}) - ignored)
    if aside := [i for i, told in known.items() if not told and i not in asked]:
        if shown := [names[i] for i in aside if i in used]:
            notes.append(f"Set aside {name_values(shown)}: they say how each image was generated.")
        used, names = [i for i in used if i not in aside], ["" if i in aside else n for i, n in enumerate(names)]
    _check_distinct(table, names, used, renamed=[i for i in range(len(names)) if names[i] != headings[i]])

    matched = images != NO_IMAGE
    table.check_short_rows(matched, notes)
    columns = []
    for i in used:
        texts = table.cells[i][matched]
        try:
            if not names[i]:
                if (texts == "").all():
                    continue
                raise NotAnAttributeError("it has no heading")
            if i not in asked and i not in known:
                check_heading(names[i])
            if i in known:  # its writer puts an apostrophe before text that a spreadsheet would run
                texts = texts.str.replace(r"^'(\s*[=+@-])", r"\1", regex=True)
            told = known.get(i)
            missing = set(map(fold, params.missing)) - set(map(fold, told.classes if told else ()))
            cells = Cells.of(names[i], texts, missing, notes)
            values = numbers(cells, params.decimal, semicolons=table.separator == ";")
            unknown = stand_ins(values, missing)
            cells, values = cells.without(unknown, notes), values[~unknown]
            if cells.texts.empty:
                raise NotAnAttributeError("it has no value for any image")
            kind: Kind
            if yes.get(i) or no.get(i):
                if kinds.get(i, "binary") != "binary":
                    raise InputError(f"labels.positive and labels.negative make {names[i]!r} binary, not {kinds[i]}.")
                kind, found = "binary", tuple[str, ...]()
                values = as_yes_or_no(cells, values, yes.get(i, []), no.get(i, []), notes)
            else:
                kind = kinds.get(i) or (
                    told.kind if told else "categorical" if classes else infer_kind(cells, values, notes)
                )
                values, found = as_kind(cells, values, kind)
            column = Column(names[i], kind, _by_image(cells, values, images[matched], count, notes), found)
            columns.append(learnable(column, params.min_examples, notes))
        except NotAnAttributeError as reason:
            if i in asked:
                raise InputError(
                    f"params ask for column {names[i]!r}, but {reason}. Leave it out, or correct it or its kind."
                ) from None
            notes.append(f"Set aside column {repr(names[i]) if names[i] else i + 1}: {reason}.")
    return sorted(columns, key=lambda column: column.name)


def _check_distinct(table: Table, names: list[str], used: list[int], renamed: list[int]) -> None:
    first: dict[str, int] = {}
    for i in used:
        first.setdefault(names[i], i)
    for i, name in enumerate(names):
        if name and first.get(name, i) != i and (i in used or not {i, first[name]} & set(renamed)):
            a, b = sorted((first[name], i))
            raise InputError(
                f"columns {a + 1} ({quoted(table.headings[a])}) and {b + 1} ({quoted(table.headings[b])}) "
                f"would both be called {name!r}. Give one of them another name."
            )


def _by_image(cells: Cells, values: Floats, images: Images, count: int, notes: Notes) -> NDArray[np.float32]:
    """One value an image. Where its rows disagree, none of them is believed."""
    by_row = cells.spread(values)
    low, high = np.full(count, np.nan), np.full(count, np.nan)
    np.fmin.at(low, images, by_row)
    np.fmax.at(high, images, by_row)
    if len(disputed := np.flatnonzero(low < high)):
        stated = ~np.isnan(by_row)
        groups = (f"({name_rows(cells.rows[(images == image) & stated])})" for image in disputed)
        notes.append(
            f"Column {cells.name!r}: duplicate rows conflict, so their image counts as unknown: "
            f"{listing(groups, len(disputed))}. Keep one row an image."
        )
        low[disputed] = np.nan
    # Adding zero turns -0.0 into 0.0, which has other bytes.
    return (low + 0.0).astype(np.float32)
