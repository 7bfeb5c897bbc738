"""Do composed digits measure as ordered? Run in the finished digits project: python -m benchmarks.digits"""

import itertools

import numpy as np

from inference import Engine
from pipeline import paths
from pipeline.data.labels import read_columns
from pipeline.data.rulers import measure
from pipeline.data.store import ImageStore
from pipeline.evaluation.terms import all_hold, as_query, plain_terms
from pipeline.evaluation.viewer import Viewer
from pipeline.models import saving
from pipeline.models.judge import Judge

SAMPLES = 200
# A query that fewer real digits match has no spread to compare with.
FEWEST_REAL = 10


def spread(latents: np.ndarray) -> float:
    return float(np.sqrt(latents.var(0, ddof=1).sum()))


def main() -> None:
    engine, store, columns = Engine(paths.BUNDLE), ImageStore(paths.IMAGES), read_columns(paths.LABELS)
    viewer = Viewer(saving.load(Judge, paths.JUDGE), columns)
    labels = {column.name: column.values for column in columns}
    real = engine.encode(np.concatenate([*store.train, *store.held_out]))
    choices = [plain_terms(engine.attributes[name], labels[name]) for name in ("digit", "thickness", "slant")]
    print("| Query | Real matches | Digit, by the judge | Thickness, by ruler | Slant, by ruler | Variety |")
    print("|---|---|---|---|---|---|")
    table = []
    for seed, terms in enumerate(itertools.product(*choices)):
        if (matches := all_hold(terms, labels)).sum() < FEWEST_REAL:
            continue
        result = engine.compose(as_query(terms), num_images=SAMPLES, seed=seed)
        measured = [measure(image) for image in result.images]
        values = viewer.see(result.images).values
        values |= {name: np.array([one[name] for one in measured]) for name in ("thickness", "slant")}
        table.append([*(term.holds(values).mean() for term in terms), spread(result.latents) / spread(real[matches])])
        print(f"| `{as_query(terms)}` | {matches.sum()} |", " | ".join(f"{x:.0%}" for x in table[-1]), "|")
    for name, summary in (("Mean", np.mean(table, 0)), ("Worst", np.min(table, 0))):
        print(f"| {name} of {len(table)} queries | |", " | ".join(f"{x:.0%}" for x in summary), "|")


if __name__ == "__main__":
    main()
