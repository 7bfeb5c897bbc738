"""Does the judge see what was ordered? Run in a finished faces project: python -m benchmarks.faces"""

import itertools

import numpy as np

from inference import Engine
from pipeline import paths
from pipeline.data.labels import read_columns
from pipeline.evaluation.terms import as_query, plain_terms
from pipeline.evaluation.viewer import Viewer
from pipeline.models import saving
from pipeline.models.judge import Judge

NAMES, SAMPLES = ("gender", "smile", "glasses"), 250


def main() -> None:
    engine, columns = Engine(paths.BUNDLE), read_columns(paths.LABELS)
    viewer = Viewer(saving.load(Judge, paths.JUDGE), columns)
    labels = {column.name: column.values for column in columns}
    firsts = [plain_terms(engine.attributes[name], labels[name])[0] for name in NAMES]
    print("| Query |", " | ".join(NAMES), "|\n|---|---|---|---|")
    table = []
    for seed, terms in enumerate(itertools.product(*((term, term.negated()) for term in firsts))):
        values = viewer.see(engine.compose(as_query(terms), num_images=SAMPLES, seed=seed).images).values
        table.append([term.holds(values).mean() for term in terms])
        print(f"| `{as_query(terms)}` |", " | ".join(f"{x:.0%}" for x in table[-1]), "|")
    print("| Mean |", " | ".join(f"{x:.0%}" for x in np.mean(table, 0)), "|")


if __name__ == "__main__":
    main()
