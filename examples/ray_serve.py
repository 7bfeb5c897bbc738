"""The app of `lcg serve`, replicated with Ray Serve. See docs/serving.md.

On this machine alone:  python examples/ray_serve.py outputs/bundle --replicas 2
On a running cluster:   serve run --address auto examples.ray_serve:build bundle=/shared/bundle replicas=8 cpus=4
"""

import argparse
import signal
import time
from contextlib import suppress
from typing import Any

from inference import Engine
from inference.server import Limits, create_app


def build(args: dict[str, Any]) -> Any:
    from ray import serve

    bundle, cpus = args["bundle"], int(args.get("cpus", 1))

    def app() -> Any:  # each replica calls it
        return create_app(Engine(bundle, threads=cpus), engine_code=f"Engine({bundle!r})")

    deployment = serve.deployment(
        serve.ingress(app)(),
        name="lcg",
        num_replicas=int(args.get("replicas", 2)),
        ray_actor_options={"num_cpus": cpus},
        # More than the app's queue holds, so that it is the app that refuses, and /health always gets through.
        max_ongoing_requests=2 * Limits.queue,
        max_queued_requests=Limits.queue,
    )
    return deployment.bind()


def main() -> None:
    from pipeline.cluster import session

    parser = argparse.ArgumentParser(description="Serve a bundle from several replicas, on a private Ray.")
    parser.add_argument("bundle")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Left to itself, Ray would report usage and ask cloud metadata addresses where it runs.
    with suppress(KeyboardInterrupt), session.private_settings(), session.private(args.replicas, gpus=0, threads=1):
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": args.port})
        serve.run(build(vars(args)))
        print(f"Serving at http://127.0.0.1:{args.port}/ from {args.replicas} replicas. Ctrl-C stops it.", flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
