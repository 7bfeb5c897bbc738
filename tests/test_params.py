import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from inference.errors import InputError
from pipeline import params

KEYS = [(name, key) for name, section in params.Params() if name != "seed" for key, _ in section if len(key) > 5]


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "params.yaml").write_text(text)
        return params.load(tmp_path / "params.yaml")

    return from_text


def test_the_file_states_the_defaults():
    assert params.load(Path(__file__).parents[1] / "params.yaml") == params.Params()


def test_what_is_left_out_takes_its_default(load):
    assert load("") == load("prior:\ndata: {size: 32}") == params.Params()


def test_numbers_lists_and_paths_read_as_people_write_them(load):
    data = load("data: {held_out: 1e-2, crop: [0, 1, 8, 9], images: pics, labels: ./pics/}").data
    assert (data.held_out, data.crop, data.table) == (0.01, (0, 1, 8, 9), None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("generater: {steps: 5}", "`generater` is not a param. The nearest is `generator`"),
        ("prior: {workers: 2}", "The nearest is `cluster.workers`"),
        ("prior: {steps: '5'}", '`prior.steps` has "5", but should be a valid integer'),
        ("prior: {steps: true}", "`prior.steps` has true"),
        ("cluster: {workers: 0}", "`cluster.workers` has 0, but should be greater than 0 or should be 'auto'"),
        ("data: {size: 48}", "`data.size` has 48, but should be 8, 16"),
        ("data: {crop: [1, 2, 3]}", "`data.crop` has .1, 2, 3., but needs more items"),
        ("data: {crop: [9, 0, 3, 3]}", "left < right"),
        ("data: {group: 'a('}", "`data.group`.*regular expression"),
        ("data: {group: a}", "`data.group`.*parentheses"),
        ("data: {held_out: .nan}", "`data.held_out`"),
        ("prior: 4", "`prior` has 4, but should be a section"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("- a", "holds a list"),
    ],
)
def test_a_bad_key_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(KEYS), st.integers(0, 30))
def test_a_dropped_letter_leads_back_to_the_key(place, index):
    section, key = place
    typo = key[: index % len(key)] + key[index % len(key) + 1 :]
    assume(not hasattr(getattr(params.Params(), section), typo))
    with pytest.raises(InputError, match=f"The nearest is `{section}.{key}`"):
        params.validate({section: {typo: 1}})


def test_telemetry_is_off_unless_the_user_says_otherwise():
    script = "import os, pipeline; print(os.environ['MLFLOW_DISABLE_TELEMETRY'], os.environ['ORT_DISABLE_TELEMETRY'])"
    env = {"PATH": os.environ["PATH"], "ORT_DISABLE_TELEMETRY": "yes"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "true yes\n"
