"""Where the stages read and write, relative to the project. dvc.yaml names the same places."""

from pathlib import Path

OUTPUTS = Path("outputs")

CODE = OUTPUTS / "code"
CHECKPOINT = OUTPUTS / "checkpoint"
IMAGES = OUTPUTS / "images"
LABELS = OUTPUTS / "labels"
GENERATOR = OUTPUTS / "generator"
LATENTS = OUTPUTS / "latents"
PRIOR = OUTPUTS / "prior"
CLASSIFIERS = OUTPUTS / "classifiers"
GRAPHS = OUTPUTS / "graphs"
JUDGE = OUTPUTS / "judge"
BUNDLE = OUTPUTS / "bundle"
PLANS = OUTPUTS / "plans.json"
METRICS = OUTPUTS / "metrics.json"
PLOTS = OUTPUTS / "plots"
REPORT = OUTPUTS / "report"
GRID = OUTPUTS / "composed.png"
REGISTERED = OUTPUTS / "registered.json"
LOGS = OUTPUTS / "logs"

# Not a DVC output, so it survives a rerun.
CACHE = OUTPUTS / "cache"

DIGITS = Path("data/digits")
