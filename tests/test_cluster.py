import os
import signal
import socket
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path

import cluster_jobs as jobs
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from waiting import alive, wait_until

from inference.errors import InputError
from inference.threads import available_cores
from pipeline.cluster import Cluster, connect, nodes
from pipeline.cluster.nodes import divide
from pipeline.params import ClusterParams


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([(1, 0)], (1, 1, False)),
        ([(2, 0)], (2, 1, False)),
        ([(9, 0)], (2, 4, False)),
        ([(16, 1)], (1, 16, True)),
        ([(4, 0), (16, 4), (8, 4)], (8, 2, True)),
        ([(0, 0), (6, 0), (2, 0)], (2, 3, False)),
        ([(0, 0)] + [(4, 0)] * 3, (3, 4, False)),
        ([(4, 0)] * 20, (8, 4, False)),
    ],
)
def test_auto_is_one_worker_a_gpu_or_a_node_and_on_cpus_at_least_two(nodes, expected):
    cluster = divide("auto", nodes)
    assert (cluster.workers, cluster.threads, cluster.gpu) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 16), min_size=1, max_size=4), st.integers(1, 20))
def test_workers_fit_on_the_nodes_or_are_refused(cores, workers):
    nodes = [(count, 0) for count in cores]
    if workers > sum(cores):
        with pytest.raises(InputError, match=f"cluster.workers is {workers}.*room for {sum(cores)}"):
            divide(workers, nodes)
    else:
        threads = divide(workers, nodes).threads
        assert sum(n // threads for n in cores) >= workers > sum(n // (threads + 1) for n in cores)


def test_too_many_workers_start_nothing(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    before = set(psutil.Process().children())
    with pytest.raises(InputError, match="cluster.workers is 9999"), connect(ClusterParams(workers=9999)):
        pass
    assert set(psutil.Process().children()) == before


def test_a_cluster_that_is_down_is_named(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(InputError, match=f"Cannot join the Ray cluster at {address}"), connect(ClusterParams()):
            pass


class Curves(list):
    def metrics(self, values, step):
        self.append((step, values["loss"]))


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, chdir(tmp_path_factory.mktemp("cluster")):
        patch.delenv("RAY_ADDRESS", raising=False)
        with connect(ClusterParams(workers=2)) as running:
            yield running


class TestOnRay:
    def test_map_keeps_order_and_pulls_lazily(self, cluster):
        items = iter(range(50))
        results = cluster.map(jobs.slow_at_first, items, 100, name="add")
        assert next(results) == 100
        assert items.__length_hint__() > 40
        assert list(results) == list(range(101, 150))

    def test_a_tasks_error_arrives_as_it_was_raised(self, cluster):
        with pytest.raises(InputError, match=r"^Item 7 is no good\.$"):
            list(cluster.map(jobs.refuse, [7], name="refuse"))

    def test_a_workers_error_arrives_while_its_peer_waits(self, cluster):
        with pytest.raises(InputError, match=r"^The latents are empty\.$"):
            cluster.train(jobs.refuse_on_last_rank, name="run", steps=1)

    def test_two_workers_train_together_under_a_name_used_before(self, cluster):
        curves, shards = Curves(), cluster.share(np.full(2, value) for value in (1, 4))
        mean, size, threads, folder = cluster.train(jobs.average_own_shard, shards, name="run", steps=3, log=curves)
        assert (mean.item(), size, threads, folder) == (5, 2, cluster.threads, Path.cwd())
        assert curves == [(1, 1), (2, 1 / 2), (3, 1 / 3)]

    def test_two_workers_make_the_update_of_one_even_on_an_odd_batch(self, cluster):
        cases = [("generator", 8), ("inverter", 32), ("prior", 9)]
        for together, alone in cluster.train(jobs.updates, cases, 5, name="updates", steps=1):
            # Not the largest: where a gradient cancels to nothing, Adam makes a whole step of its rounding error.
            assert (together - alone).abs().quantile(0.99) < 1e-3 * alone.abs().mean()

    def test_a_killed_worker_changes_nothing(self, cluster, capsys):
        resumed, unbroken = cluster.train(jobs.killed_once, name="killed", steps=10)
        assert resumed.equal(unbroken)
        assert "a worker was lost" in (said := capsys.readouterr().err) and "resuming after step" in said

    def test_only_the_same_data_resumes(self, cluster):
        found = [
            cluster.train(jobs.last_checkpoint, cluster.share([np.uint8([value])]), name="data", steps=1, alone=True)
            for value in (1, 1, 2)
        ]
        assert found == [None, b"\x01", None]

    def test_tasks_take_what_other_work_leaves_free(self, cluster, monkeypatch):
        from ray.util import placement_group, remove_placement_group

        monkeypatch.setattr(nodes, "SECONDS_FOR_CORES", 0.5)
        whole = Cluster(nodes.Layout(1, available_cores(), False), None)
        assert (other := placement_group([{"CPU": 1}])).wait(60)
        wait_until(lambda: nodes._free() == [(available_cores() - 1, 0)])
        assert list(whole.map(abs, [-1], name="abs")) == [1] and whole.threads == available_cores() - 1
        remove_placement_group(other)

    def test_another_process_joins_by_address_and_leaves_it_running(self, cluster):
        import ray

        script = (
            "from pipeline.cluster import connect; from pipeline.params import ClusterParams\n"
            "with connect(ClusterParams()) as c: print(c.workers, *c.map(abs, [-3], name='abs'))"
        )
        env = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        joined = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=120)
        assert joined.stdout == "2 3\n", joined.stderr
        assert list(cluster.map(abs, [-1], name="abs")) == [1]


def rays_home(stage):
    with suppress(psutil.NoSuchProcess):  # importing torch starts programs that end at once
        return next((child.environ().get("HOME") for child in stage.children() if child.name() == "raylet"), None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_stage_leaves_nothing_and_was_private(tmp_path, number):
    """In training, Ctrl-C comes to the whole group and SIGKILL to the stage alone. SIGTERM comes while Ray starts."""
    (temporary := tmp_path / "temporary").mkdir()
    (home := tmp_path / "home").mkdir()
    (tmp_path / "params.yaml").write_text("cluster: {workers: 2}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    env |= {"HOME": str(home), "TMPDIR": str(temporary)}
    with psutil.Popen(
        [sys.executable, jobs.__file__],
        cwd=tmp_path,
        env=env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as stage:
        try:
            scratch = Path(wait_until(lambda: rays_home(stage)))
            assert (scratch / "ray_bootstrap_config.yaml").read_text() == "{}"
            if number != signal.SIGTERM:
                wait_until((tmp_path / "training").exists)
                assert list(temporary.glob("lcg-*"))
                assert jobs.listeners([stage, *stage.children(recursive=True)]) == {"127.0.0.1"}
            family = stage.children(recursive=True)
            (os.killpg if number == signal.SIGINT else os.kill)(stage.pid, number)
            errors = stage.communicate(timeout=60)[1]
        finally:
            with suppress(psutil.NoSuchProcess):
                stage.kill()
    if number != signal.SIGKILL:
        assert stage.returncode == 128 + number, errors
        assert "generator: stopped" in errors and "Traceback" not in errors
    wait_until(lambda: not any(map(alive, family)), 30)  # left alone, Ray's agents last two minutes
    assert not scratch.exists() and not list(home.iterdir()) and not list(temporary.glob("lcg-*"))
