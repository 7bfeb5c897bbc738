"""Composing, and the engine's parts."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import toy
from scipy.stats import norm

from inference import Engine, InputError, QueryError, UnsatisfiableError
from inference.bundle import Bundle
from inference.classifier import Classifier
from inference.model import with_readings
from inference.sampling import Sampler

QUERY = "smile & ~glasses & age > 45 & hair != black"
METHODS = [{"method": "tilted"}, {"method": "lcg-diffusion", "num_inference_steps": 20}, {"method": "lcg-linear"}]


@pytest.mark.parametrize("options", METHODS, ids=lambda options: options["method"])
def test_every_image_meets_the_query_and_depends_on_its_seed_alone(engine, options):
    result = engine.compose(QUERY, num_images=24, seed=5, **options)
    found = result.attributes
    assert ((found["smile"] > 0.5) & (found["glasses"] < 0.5) & (found["age"] > 45) & (found["hair"] != "black")).all()
    assert engine.satisfies(result.latents, QUERY).all()
    assert result.images.shape == (24, 16, 16, 3) and result.images.dtype == np.uint8
    assert result.latents.dtype == np.float32 and np.array_equal(result.images, engine.decode(result.latents))
    for rows, more in (
        (slice(7), {"num_images": 7, "seed": 5, "batch_size": 3}),
        ([9], {"seed": result.seeds[9]}),
        ([20, 3], {"seed": np.array(result.seeds)[[20, 3]]}),
    ):
        assert np.allclose(engine.sample(QUERY, **more, **options), result.latents[rows], atol=1e-3)


def test_samples_follow_the_conditional_distribution(engine):
    t = toy.standardised(engine.sample("smile", num_images=2000, seed=0))
    edge = toy.LOGIT_MARGIN / 4
    assert t[:, 0].mean() == pytest.approx(norm.pdf(edge) / norm.sf(edge), abs=0.1)
    assert np.allclose(t[:, 1:].mean(0), 0, atol=0.12) and np.allclose(t[:, 1:].std(0), 1, atol=0.1)


@pytest.mark.parametrize(
    "query", ["curl > 65", "age == 79", "smile & ~glasses & age > 62 & hair == blond & digit == 2"]
)
def test_rare_queries_are_met(engine, query):
    assert engine.satisfies(engine.sample(query, num_images=64, seed=0), query).all()


def test_seeds(engine):
    zero, one = (engine.compose(num_images=50, seed=seed).seeds for seed in (0, 1))
    assert (zero[0], one[0]) == (0, 1) and len({*zero, *one}) == 100 and max(zero) < 2**48
    fresh = engine.compose()
    assert fresh.seeds != engine.compose().seeds
    assert np.array_equal(engine.compose(seed=fresh.seeds[0]).images, fresh.images)


def test_first_draws_are_unchecked_and_a_hopeless_setting_is_blamed(engine):
    query, options = "age == 78", {"method": "lcg-linear", "guidance_scale": 0, "num_images": 8, "seed": 0}
    assert not engine.satisfies(engine.sample(query, check=False, **options), query).any()
    with pytest.raises(UnsatisfiableError, match="these settings"):
        engine.sample(query, **options)


def test_progress_counts_each_batch(engine):
    calls = []
    engine.compose(num_images=5, batch_size=2, progress=lambda *call: calls.append(call))
    assert calls == [(2, 5), (4, 5), (5, 5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"num_images": bad}, "num_images") for bad in (0, 2.5, True, "3", 10**12)),
        *(({"seed": bad}, "seed") for bad in (-1, 1.5, "7", [], [1, None], 2**70, np.zeros((2, 2), int))),
        *(({"guidance_scale": bad}, "guidance_scale") for bad in (-1, np.nan, "2", {"smil": 2}, {"smile": None})),
        ({"seed": [1, 2], "num_images": 3}, "2 seeds for 3"),
        ({"seed": range(10**12)}, "number of seeds"),
        ({"method": "lcg_linear"}, "Did you mean 'lcg-linear'"),
        ({"batch_size": 0}, "batch_size"),
        ({"num_inference_steps": 1}, "num_inference_steps"),
        ({"query": None}, "A query is a string"),
    ],
)
def test_bad_arguments_are_named(engine, options, message):
    for call in (engine.compose, engine.sample):
        with pytest.raises((InputError, QueryError), match=message):
            call(**options)


def test_a_result_too_large_for_memory_is_refused(engine, monkeypatch):
    monkeypatch.setattr("inference.engine.MAX_RESULT_BYTES", 10_000)
    for call in (engine.compose, engine.sample):
        with pytest.raises(InputError, match="in parts"):
            call(seed=np.arange(100))


def test_the_parts_invert_each_other(engine):
    result = engine.compose(num_images=200, seed=0)
    assert np.abs(engine.encode(result.images) - result.latents).mean() < 0.01
    read = engine.classify(toy.latents(t0=1, t2=1, t4=1)[0])
    assert (read["smile"], read["age"], read["hair"]) == (pytest.approx(0.982, abs=1e-3), pytest.approx(49.6), "blond")
    nothing = np.zeros((0, toy.DIM))
    assert len(engine.decode(nothing)) == len(engine.satisfies(nothing, QUERY)) == len(engine.encode([])) == 0
    assert len(engine.classify(nothing)["hair"]) == 0


@pytest.mark.parametrize("bad", [np.zeros((2, 3)), [np.nan] * toy.DIM, [1e300] * toy.DIM, "z", None, {}])
def test_bad_latents_are_refused(engine, bad):
    for call in (engine.decode, engine.classify, lambda z: engine.satisfies(z, "smile")):
        with pytest.raises(InputError, match="atents"):
            call(bad)


def test_threads_share_a_fresh_engine(engine):
    def work(engine, seed):
        return engine.edit(engine.compose(QUERY, num_images=4, seed=seed), "glasses").images

    copy = pickle.loads(pickle.dumps(engine))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, [copy] * 8, range(8)))
    assert np.array_equal(found, [work(engine, seed) for seed in range(8)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_used_engine_survives_a_fork(engine):
    expected = engine.compose(QUERY, num_images=64, seed=0).images

    def child():
        assert np.array_equal(engine.compose(QUERY, num_images=64, seed=0).images, expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_inference_loads_nothing_of_the_pipeline(toy_bundle):
    script = (
        "import sys; from inference import Engine; e = Engine(sys.argv[1]); e.edit(e.compose().images, 'smile');"
        "print(sorted({'torch', 'ray', 'dvc', 'mlflow', 'pipeline'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, toy_bundle], text=True).strip() == "[]"


def test_blas_has_one_thread_within_calls_and_its_own_number_after_them(toy_bundle):
    script = """
import sys, concurrent.futures, inference, threadpoolctl
engine, seen = inference.Engine(sys.argv[1]), set()
counts = lambda: {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
before = counts()
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda seed: engine.compose(seed=seed, progress=lambda *_: seen.update(counts())), range(16)))
    assert isinstance(pool.submit(engine.compose, "nothing").exception(), inference.QueryError)
    assert seen <= {1} and counts() == before, (seen, before, counts())"""
    subprocess.run(
        [sys.executable, "-c", script, toy_bundle], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True
    )


def test_stored_readings_of_the_anchors_spare_the_work_and_change_nothing(engine, toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("inference.model.DIMENSIONS_AN_OUTPUT", 1)
    with_readings(Bundle.read(toy_bundle)).write(tmp_path / "bundle")
    stored, expected = Engine(tmp_path / "bundle"), engine.compose(QUERY, num_images=8, seed=0)
    rows, read = [], Classifier.__call__
    monkeypatch.setattr(Classifier, "__call__", lambda self, z: (rows.append(len(z)), read(self, z))[1])
    assert np.array_equal(stored.compose(QUERY, num_images=8, seed=0).images, expected.images) and max(rows) < 1000
    assert np.allclose(*(e.edit(expected, "glasses").latents for e in (stored, engine)), atol=1e-3)
    assert np.allclose(*(e.sample(QUERY, seed=0, truncation=0.8) for e in (stored, engine)), atol=1e-3)


def test_one_querys_preparation_does_not_block_another(engine, monkeypatch):
    both, prepare = threading.Barrier(2, timeout=10), Sampler.__init__
    monkeypatch.setattr(Sampler, "__init__", lambda *args: (both.wait(), prepare(*args))[1])
    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(engine.sample, ["age > 41.25", "age < 41.25"]))) == 2
