"""`lcg serve`."""

import argparse
import ipaddress
import json
import os
import socket
import sys
from collections.abc import Callable

from inference.engine import Engine
from inference.errors import InputError, needs
from inference.seeds import whole_number
from inference.server.limits import Limits

SUMMARY = "run the playground and the HTTP API"
GRACE_SECONDS = 30


def add_options(parser: argparse.ArgumentParser) -> None:
    default = "default: %(default)s"
    parser.add_argument("--host", default="127.0.0.1", help=f"0.0.0.0 lets other machines in; {default}")
    parser.add_argument("--port", type=int, default=8000, help=f"0 takes a free one; {default}")
    parser.add_argument("--token", help="require it of every client; LCG_TOKEN sets it unseen by `ps`")
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help="answer to this name too")
    parser.add_argument("--no-playground", action="store_false", dest="playground", help="serve the API alone")
    limits = parser.add_argument_group("limits")
    for option, value, meaning in (
        ("--max-images", Limits.images, "in one request"),
        ("--max-upload", Limits.upload_bytes >> 20, "MiB of one image"),
        ("--max-queue", Limits.queue, "requests at once, past which they get 429"),
        ("--max-wait", Limits.wait_seconds, "seconds in the queue, past which a request gets 503"),
        ("--max-run", Limits.run_seconds, "seconds of work, past which a request is stopped"),
    ):
        limits.add_argument(option, type=int, default=value, metavar="N", help=f"{meaning}; {default}")


def serve(make_engine: Callable[[argparse.Namespace], Engine], args: argparse.Namespace) -> None:
    try:
        import uvicorn

        from inference.server.app import create_app
    except ModuleNotFoundError as error:
        raise InputError(f"{error}. Serving needs {needs('serve')}.") from error

    limits = Limits(
        images=args.max_images,
        upload_bytes=args.max_upload << 20,
        queue=args.max_queue,
        wait_seconds=args.max_wait,
        run_seconds=args.max_run,
    )
    with _listening(args.host, whole_number("--port", args.port, 0, 65535)) as listener:
        engine = make_engine(args)
        options = {"token": args.token, "hosts": [args.host, *args.allow_host], "playground": args.playground}
        app = create_app(engine, limits=limits, engine_code=_engine_code(args), **options)
        _ = engine.placements  # compiled now, so that a fault shows here and the first request is quick
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback and not (args.token or os.environ.get("LCG_TOKEN")):
            print(f"Anyone who can reach port {port} can use this server. LCG_TOKEN sets a token.", file=sys.stderr)
        name = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
        print(f"Serving at http://{name}:{port}/ (API docs at /docs). Ctrl-C stops it.", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=GRACE_SECONDS)
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    """Before the bundle loads, so that a taken port is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        name = host.strip("[]") or "127.0.0.1"
        listener = socket.create_server((name, port), family=family, dualstack_ipv6=name == "::")
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error}). Give another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own
    return listener


def _engine_code(args: argparse.Namespace) -> str:
    chosen = [name for name in ("backend", "device", "precision") if getattr(args, name) != "auto"]
    options = "".join(f', {name}="{getattr(args, name)}"' for name in chosen)
    return f"Engine({json.dumps(args.bundle, ensure_ascii=False)}{options})"
