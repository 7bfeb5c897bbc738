"""Whether the cluster and the tracking server answer. Every stage asks first, since their clients retry for minutes."""

import os
import socket
from urllib.parse import urlsplit

from inference.errors import InputError
from pipeline.mlflow_run import tracking_uri
from pipeline.params import ClusterParams

SECONDS = 10
ADVICE = "Set cluster.address or RAY_ADDRESS to the head's HOST:PORT, or unset both to run on this machine."


def cluster_address(params: ClusterParams) -> str | None:
    """None stands for a private cluster."""
    address = params.address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def cannot_join(address: str, error: Exception) -> InputError:
    return InputError(f"Cannot join the Ray cluster at {address} ({error}). {ADVICE}")


def require_cluster(address: str | None) -> None:
    if address is None or address == "auto":
        return
    if "://" in address:
        raise InputError(f"Ray Train cannot run through {address}. {ADVICE}")
    try:
        head = urlsplit(f"//{address}")
        socket.create_connection((head.hostname, head.port or 0), timeout=SECONDS).close()
    except (OSError, ValueError) as error:
        raise cannot_join(address, error) from None


def require_tracking_server() -> None:
    """Any answer will do. Certificates and passwords are MLflow's to judge."""
    uri = tracking_uri()
    if not uri.startswith(("http://", "https://")):
        return
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=SECONDS, allow_redirects=False)
    except requests.exceptions.SSLError:
        pass
    except requests.RequestException as error:
        server = uri.partition("://")[2].rpartition("@")[2]
        how = f"no answer in {SECONDS} s" if isinstance(error, requests.Timeout) else "cannot connect"
        raise InputError(
            f"Cannot reach the MLflow server at {server} ({how}). "
            "Check MLFLOW_TRACKING_URI, or unset it to log to mlflow.db."
        ) from None
