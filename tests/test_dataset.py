"""`lcg dataset`, and reading what it writes."""

import csv
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import toy
from filelock import FileLock
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from inference import cli
from inference.dataset import folder, plan
from pipeline import params

BALANCED = "--balance smile,digit -n 30 --seed 1"


@pytest.fixture
def lcg(toy_bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "PART_IMAGES", 4)
    monkeypatch.setattr(plan, "POOL", 1024)

    def run(arguments, code=0, bundle=toy_bundle, command="dataset"):
        assert cli.main([command, *[str(bundle)] * bool(bundle), *shlex.split(arguments)]) == code
        return capsys.readouterr()

    return run


def rows(place):
    with Path(place, "labels.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def contents(place):
    return {path.name: path.read_bytes() for path in Path(place).iterdir() if path.name != folder.LOCK}


def test_every_combination_is_equally_filled_with_what_was_asked(lcg, engine):
    said = lcg("~glasses --balance Smile,hair --balance age --edges age=45,30 -n 120 --seed 3 -o out")
    table = rows("out")
    counts = Counter((row["requested_smile"], row["requested_hair"], row["requested_age"]) for row in table)
    assert len(counts) == 24 and set(counts.values()) == {5} and len({row["seed"] for row in table}) == 120
    assert said.out == "out\n" and "120 images in 24 combinations, 5 each" in said.err
    # Read from the pixels, by the toy's own truth.
    t = toy.standardised(engine.encode([Path("out", row["file_name"]) for row in table]))
    ages = np.array(["below 30", "from 30 to 45", "from 45"])[np.digitize(40 + t[:, 1:3] @ [7.2, 9.6], [30, 45])]
    for row, coordinates, age in zip(table, t, ages, strict=True):
        assert row["requested_smile"] == ("yes" if coordinates[0] > 0 else "no") and coordinates[1] < 0
        assert row["requested_hair"] == row["hair"] and row["hair"].lstrip("'") == toy.HAIR[coordinates[3:7].argmax()]
        assert row["requested_age"] == age and (float(row["smile"]) > 0.5) == (row["requested_smile"] == "yes")
    query = json.loads(Path("out/dataset.json").read_text())["combinations"][-1]["query"]
    again = engine.compose(query, seed=int(table[-1]["seed"])).images[0]
    assert np.abs(np.array(Image.open("out/000119.png"), int) - again).max() <= 1


def test_unreachable_combinations_are_listed_first_and_the_rest_share_the_images(lcg):
    said = lcg("'digit != 10' --balance smile,frown,digit -n 10 -o out --dry-run")
    assert (
        "Unreachable, and left out (4 of 8" in said.err and "  (digit != 10) & smile & frown & digit == 2" in said.err
    )
    assert "2 or 3 each (-n 12 would be even)" in said.err and not Path("out").exists()
    assert [line.split("\t")[0] for line in said.out.splitlines()] == list("00232300")
    lcg("--balance smile,frown -n 5 --no-check -o out")
    assert Counter(row["requested_smile"] + row["requested_frown"] for row in rows("out")) == {"noyes": 2, "yesno": 3}


def test_a_combination_that_the_attributes_seldom_make_is_pointed_out(lcg, tmp_path):
    close = (toy.AXES[0] + 0.45 * toy.AXES[1]) / np.hypot(1, 0.45)
    bundle = toy.write(tmp_path / "bundle", [toy.binary("a", toy.AXES[0]), toy.continuous("b", close)])
    listed = lcg("--balance a,b --edges b=32,48 -n 6 -o out --dry-run", bundle=bundle).out.splitlines()
    assert [line.split("\t")[1] for line in listed if line.endswith("rare")] == ["~a & b >= 48", "a & b < 32"]


def test_bins_divide_what_the_query_leaves_into_equal_widths(lcg):
    for query, expected in [("", [27.7, 40, 52.3]), ("'age > 40'", [47.9, 54.7, 61.5])]:
        lcg(f"{query} --balance age --bins 4 -n 4 -o out")
        edges = [float(row["requested_age"].split()[1]) for row in rows("out")[1:]]
        assert edges == pytest.approx(expected, abs=2)
        shutil.rmtree("out")


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e3, 1e3), st.floats(-6, 6), st.integers(2, 100))
def test_edges_stay_apart_and_even_at_any_scale(centre, power, bins):
    edges = plan.even_edges((10**power * np.linspace(centre, centre + 1, 101)).tolist(), bins)
    assert len(edges) == bins - 1 and np.allclose(np.diff(edges), 0.96 * 10**power / bins, rtol=0.11, atol=0)


def test_two_seeds_share_no_image(lcg):
    for seed in "01":
        lcg(f"--balance smile -n 20 --seed {seed} -o {seed}")
    assert len({row["seed"] for row in rows("0") + rows("1")}) == 40


def test_a_killed_run_resumes_to_the_same_bytes_without_torch_or_ray(lcg, toy_bundle, monkeypatch):
    monkeypatch.setattr(plan, "PART_IMAGES", 8)
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'ray', 'pandas', 'mlflow', 'dvc']));"
        "from inference import cli; from inference.dataset import plan; plan.PART_IMAGES = 8; cli.main(sys.argv[1:])"
    )
    arguments = "--balance smile,hair -n 800 -o killed"
    with subprocess.Popen([sys.executable, "-c", script, "dataset", toy_bundle, *arguments.split()]) as process:
        while not Path("killed/000100.png").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("killed/labels.csv").exists()
    first = Path("killed/000000.png").stat().st_mtime_ns
    assert "Resuming after" in lcg(arguments).err and Path("killed/000000.png").stat().st_mtime_ns == first
    seed = json.loads(Path("killed/dataset.json").read_text())["settings"]["seed"]
    lcg(f"--balance smile,hair -n 800 --seed {seed} -o whole")
    assert contents("killed") == contents("whole")


@settings(derandomize=True, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.floats(0, 1), st.sampled_from([b"", b"\0" * 40, b"\xff\n"]), st.none() | st.integers(0, 29), st.booleans())
def test_it_recovers_from_a_table_cut_anywhere_and_from_a_lost_picture(lcg, share, junk, lost, emptied):
    if not Path("whole").exists():
        lcg(f"{BALANCED} -o whole")
    shutil.copytree("whole", "cut", dirs_exist_ok=True)
    table = Path("cut/labels.csv").replace(Path("cut", folder.UNFINISHED))
    table.write_bytes(table.read_bytes()[: int(share * table.stat().st_size)] + junk)
    if lost is not None:
        picture = Path(f"cut/{lost:06}.png")
        picture.write_bytes(b"") if emptied else picture.unlink()
    lcg(f"{BALANCED} -o cut")
    assert contents("cut") == contents("whole")


def test_it_resumes_with_no_other_settings_or_bundle_and_leaves_a_finished_dataset_alone(lcg, toy_bundle, tmp_path):
    lcg(f"{BALANCED} -o out")
    Path("out/000003.png").unlink()  # the user's own pruning
    before = contents("out")
    assert "already finished" in lcg(f"{BALANCED} -o out", bundle=shutil.copytree(toy_bundle, tmp_path / "copy")).err
    assert contents("out") == before
    Path("out/labels.csv").replace(Path("out", folder.UNFINISHED))
    before = contents("out")
    changes = ["-n 31", "--seed 2", "glasses", "--balance hair", "--guidance-scale smile=2", "--steps 9", "--no-check"]
    for change in [*changes, "--truncation 0.5", "--method lcg-linear", "--bins 4"]:
        assert "was begun with other settings" in lcg(f"{BALANCED} {change} -o out", 1).err
    assert "-n was 30, not 31" in lcg(f"{BALANCED} -n 31 -o out", 1).err
    other = toy.write(tmp_path / "other", [toy.binary("smile", toy.AXES[20]), *toy.faces()[1:]])
    assert "another bundle" in lcg(f"{BALANCED} -o out", 1, other).err
    with FileLock(Path("out", folder.LOCK)):
        assert "Another `lcg dataset` is writing" in lcg(f"{BALANCED} -o out", 1).err
    assert contents("out") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--balance smil", "Did you mean 'smile'"),
        ("--balance noise", "was not learnt"),
        ("--balance smile 'age >'", "Expected a value"),
        ("--balance hair 'smile & frown'", "cannot produce"),
        ("--balance hair,digit -n 11", "cannot fill 12 combinations"),
        ("--balance smile -n 0", "-n must be"),
        ("--balance age --bins 1", "--bins must be"),
        ("--balance age,curl,smile --bins 100", "the limit is 10,000"),
        ("--balance smile --edges age=30", "not a continuous attribute in --balance"),
        ("--balance smile --guidance-scale nan", "guidance_scale"),
        ("--balance smile --workers 2", "--workers needs --cluster"),
        ("--balance smile -o .", "already holds me.png"),
        ("--balance smile -o me.png", "is a file"),
    ],
)
def test_a_failure_is_one_message_and_writes_nothing(lcg, tmp_path, arguments, message):
    Path("me.png").write_bytes(b"mine")
    said = lcg(f"-n 40 -o out {arguments}", 1)
    assert message in said.err.partition("lcg: ")[2] and not said.out
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


def test_inspect_and_init_read_the_bundles_own_attributes_back(lcg, tmp_path):
    """Each of these would be misread by its name or its values alone."""
    odd = [
        toy.binary("large_size", toy.AXES[0]),
        toy.binary("seed", toy.AXES[1]),
        toy.categorical("fold", toy.AXES[2:6], ("-", "=red", "light, brown", "unknown")),
        toy.categorical("zoom", toy.AXES[6:8], ("1", "100")),
        toy.continuous("age", toy.AXES[8]),
    ]
    lcg("--balance fold,age,large_size -n 96 --seed 0 -o out", bundle=toy.write(tmp_path / "bundle", odd))
    said = lcg("--images out --labels out/labels.csv --json", command="inspect", bundle=None)
    found = json.loads(said.out)["attributes"]
    assert {name: (a["kind"], a["labelled"]) for name, a in found.items()} == {a.name: (a.kind, 96) for a, _ in odd}
    assert found["fold"]["classes"] == dict.fromkeys(odd[2][0].classes, 24)
    assert found["age"]["mean"] == pytest.approx(np.mean([float(row["age"]) for row in rows("out")]))
    assert "Set aside 'seed', 'requested_fold'" in said.err

    heading, first, rest = Path("out/labels.csv").read_text().split("\n", 2)
    Path("out/labels.csv").write_text("\n".join([heading.upper(), first.rpartition(",")[0] + ",NA", rest]))
    edited = json.loads(lcg("--images out --labels out/labels.csv --json", command="inspect", bundle=None).out)
    assert edited["attributes"] == found | {"age": edited["attributes"]["age"] | {"labelled": 95}}

    wanted = "-S labels.columns=[requested_large_size,requested_age]"
    said = lcg(f"project --images out --labels out/labels.csv {wanted}", command="init", bundle=None)
    assert "50.0% yes" in said.out and said.out.count("' 32") == 3
    assert params.load("project/params.yaml").data.labels == tmp_path / "out/labels.csv"


def test_a_composed_folders_seeds_are_no_attribute_and_a_strangers_json_is_ignored(lcg, engine):
    lcg("-n 40 --seed 0 -o out", command="compose")
    Path("out/dataset.json").write_text('{"labels": [["000000.png", 1]]}')
    said = lcg("--images out --labels out/labels.csv --json", command="inspect", bundle=None)
    assert json.loads(said.out)["attributes"].keys() == engine.attributes.keys()


def test_ray_data_resumes_a_local_run_to_the_same_bytes(lcg, monkeypatch):
    monkeypatch.setattr("pipeline.dataset.PARTS_AT_A_TIME", 6)
    lcg(f"{BALANCED} -o whole")
    shutil.copytree("whole", "ray", ignore=shutil.ignore_patterns("0000[12]*"))
    Path("ray/labels.csv").replace(Path("ray", folder.UNFINISHED))
    assert "Resuming after 10 images" in lcg(f"{BALANCED} -o ray --cluster local").err
    assert contents("ray") == contents("whole")
