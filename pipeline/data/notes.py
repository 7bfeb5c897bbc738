"""What a user should know about their labels that does not stop the run."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

Notes = list[str]


@contextmanager
def printed() -> Iterator[Notes]:
    """Notes that go to stderr at the end, also after an error, which they often explain."""
    notes: Notes = []
    try:
        yield notes
    finally:
        for note in notes:
            print(f"note: {note}", file=sys.stderr)


def listing(items: Iterable[object], count: int, shown: int = 5) -> str:
    """The first few of `count` items, and how many more there are."""
    text = ", ".join(str(item) for item in islice(items, shown))
    return f"{text} and {count - shown:,} more" if count > shown else text


def quoted(text: object) -> str:
    """A cell fit for a terminal: short, with control characters escaped."""
    whole = str(text)
    return repr(whole if len(whole) <= 80 else f"{whole[:38]}…{whole[-38:]}")


def name_values(values: Collection[object], shown: int = 5) -> str:
    return listing(map(quoted, values), len(values), shown)


def name_rows(rows: Collection[object]) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(rows, len(rows))}"
