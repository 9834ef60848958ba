"""Ray for a run or a sweep: one of our own, kept offline, or the user's cluster."""

import contextlib
import importlib
import importlib.util
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedpriv.app.processes import child_environment
from fedpriv.core.errors import FedprivError

ADDRESS = "RAY_ADDRESS"  # Ray's own variable
_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def is_cluster(address: str | None) -> bool:
    return bool(address) and address != "local"


def require_ray(address: str | None) -> None:
    """Fail now if Ray is missing, or its cluster is. Ray itself would try for many minutes."""
    if importlib.util.find_spec("ray") is None:
        raise FedprivError(
            "Ray is not installed.", "Install it with `pip install 'flwr[simulation]'`."
        )
    host, _, port = (address or "").rpartition("//")[2].rpartition(":")
    if host and port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise FedprivError(
                f"No Ray cluster answers at {address}.",
                f"Start it, or leave out the address ({ADDRESS}) to run on this machine.",
            ) from error


def ray_environment(home: Path, address: str | None) -> dict[str, str]:
    environment = child_environment(home)
    if is_cluster(address):
        # The cluster's other machines must be able to reach this one.
        environment[_LOOPBACK_ONLY] = os.environ.get(_LOOPBACK_ONLY, "1")
    elif len(str(home)) <= 30:  # Ray's sockets live there, and their paths must stay short
        environment["RAY_TMPDIR"] = str(home)
    return environment


@contextlib.contextmanager
def connected(options: Mapping[Any, Any]) -> Iterator[dict[str, str]]:
    """Start Ray in this process with `ray.init`'s options. Yields the variables that jobs need."""
    address = options.get("address") or os.environ.get(ADDRESS) or "local"
    require_ray(address)
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="fedpriv-", ignore_cleanup_errors=True) as home:
        os.environ.update(ray_environment(Path(home), address))
        try:
            ray = importlib.import_module("ray")  # only now: it reads its switches as it loads
            ray.init(**{"include_dashboard": False, **options, "address": address})
        except (ConnectionError, RuntimeError, TypeError, ValueError) as error:
            raise FedprivError(
                f"Ray did not start: {str(error).strip().rstrip('.')}.",
                "Check hydra.launcher.ray.init.",
            ) from error
        finally:
            os.environ.clear()
            os.environ.update(before)
        try:
            # Workers of our own Ray inherit its scratch home, in which ~ would name no table.
            yield {} if is_cluster(address) else {"HOME": str(Path.home())}
        finally:
            ray.shutdown()
