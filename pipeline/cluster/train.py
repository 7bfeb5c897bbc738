"""Run a plain training function with Ray Train, and again from its last checkpoint when a worker is lost."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from typing import Any

import ray
import ray.train
from ray import cloudpickle
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from inference.errors import InputError
from pipeline import background
from pipeline.cluster import janitor, member, nodes
from pipeline.cluster.mailbox import Mailbox
from pipeline.cluster.nodes import Layout
from pipeline.cluster.storage import Checkpoint, Checkpoints

SECONDS_BETWEEN_POLLS = 0.5
MOST_FAILURES = 3  # in a row, with no checkpoint between them


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers


class _BackendConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Unannounced(FixedScalingPolicy):
    """Asks no autoscaler for nodes: a layout holds only those that are up."""

    def _send_resource_request(self) -> None: ...

    def _maybe_send_resource_request(self) -> None: ...

    def _cancel_resource_request(self) -> None: ...


class _Trainer(DataParallelTrainer):
    """Without three helper processes that take seconds to start. We use no Ray Data, and resources end with the job."""

    def _initialize_and_run_controller(self, **options: Any) -> Any:
        options["scaling_policy"] = _Unannounced(options["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**options)

    def _create_default_callbacks(self) -> list[Any]:
        unused = (DatasetsCallback, PlacementGroupCleanerCallback)
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unused)]


def fit(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    show: Callable[[int, dict[str, float]], None],
    *,
    name: str,
    layout: Layout,
    checkpoints: Checkpoints,
) -> Any:
    """Ray Train's own restarts would need a storage that every node sees, and would wait for a lost node's return."""

    def say(message: str) -> None:
        print(f"{name}: {message}", file=sys.stderr, flush=True)

    job, wanted, failures = ray.put((f, args)), layout, 0
    latest = checkpoints.latest()
    reports = list(latest.reports) if latest else []
    for report in reports:
        show(*report)
    while True:
        if latest:
            say(f"resuming after step {latest.step}.")
        outcome: dict[str, Any] = {}
        for kind, content in _attempt(name, job, layout, latest):
            if kind == "started":
                say(f"{nodes.describe(layout)}, on {', '.join(content)}.")
            elif kind == "checkpoint":
                step, state = content
                latest, failures = Checkpoint(step, state, [report for report in reports if report[0] <= step]), 0
                checkpoints.save(latest)
            elif kind != "report":
                outcome.setdefault(kind, content)
            elif not reports or content[0] > reports[-1][0]:  # steps since the checkpoint are taken twice
                reports.append(content)
                show(*content)
        if "error" in outcome:
            raise cloudpickle.loads(outcome["error"])
        if "result" in outcome:
            return cloudpickle.loads(outcome["result"])
        failure = outcome["failure"]
        busy = isinstance(getattr(failure, "controller_failure", None), WorkerGroupStartupTimeoutError)
        failures += not busy
        if failures == MOST_FAILURES:
            raise InputError(f"The workers were lost {failures} times in a row. Are they out of memory?\n{failure}")
        say("waiting for cores that other work holds." if busy else "a worker was lost.")
        layout = nodes.replan(wanted, busy)


def _attempt(name: str, job: Any, layout: Layout, checkpoint: Checkpoint | None) -> Iterator[tuple[str, Any]]:
    """The workers' letters, as they come."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # so that it is not lost with a worker
    mailbox: Any = ray.remote(num_cpus=0, label_selector=here)(Mailbox).remote()
    config = {"job": job, "checkpoint": ray.put(checkpoint and checkpoint.state), "mailbox": mailbox, "layout": layout}
    # Ray Train resumes any run of the same name that it finds in its storage, so each gets an empty one.
    with janitor.scratch("lcg-train-") as (storage, _):
        meeting = f"{storage}/meeting" if len(ray.nodes()) == 1 else None
        trainer = _Trainer(
            member.run,
            train_loop_config=config | {"meeting": meeting},
            backend_config=_BackendConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=layout.workers, use_gpu=layout.gpu, resources_per_worker={"CPU": layout.threads}
            ),
            run_config=ray.train.RunConfig(
                name=name, storage_path=storage, failure_config=FailureConfig(controller_failure_limit=0)
            ),
        )
        fitted = background.start(trainer.fit)  # on the main thread, it turns Ctrl-C into exit code 0
        done = False
        while not done:
            done = bool(wait([fitted], SECONDS_BETWEEN_POLLS).done)
            yield from ray.get(mailbox.take.remote())
    yield "failure", fitted.exception()
