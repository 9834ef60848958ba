"""Flower's programs as child processes: kept offline, given a bundle, and ended with us."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from fedpriv import __version__
from fedpriv.core.files import state_folder
from fedpriv.core.offline import OFFLINE

Process = subprocess.Popen[bytes]

_START_SECONDS, _GRACE_SECONDS = 120, 3
_PR_SET_CHILD_SUBREAPER = 36


def child_environment(home: Path) -> dict[str, str]:
    """Return the environment for Flower's programs, with `home` as a home folder of their own."""
    home.mkdir(parents=True, exist_ok=True)
    # Ray probes cloud metadata addresses, statistics on or off, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **os.environ,
        **OFFLINE,
        "HOME": str(home),
        "XDG_STATE_HOME": str(state_folder().parent),  # ledgers stay in the user's real home
        "FLWR_HOME": str(home / ".flwr"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        **no_proxy(),
    }


def no_proxy() -> dict[str, str]:
    """Return the variables that keep a site's web proxy, which httpx obeys, away from loopback."""
    changes = {}
    for name in ("NO_PROXY", "no_proxy"):
        hosts = os.environ.get(name) or os.environ.get(name.swapcase()) or ""
        if "127.0.0.1" not in hosts.split(","):
            hosts = ",".join(filter(None, [hosts, "127.0.0.1,localhost"]))
        changes[name] = hosts
    return changes


def write_bundle(folder: Path, config: Mapping[str, str]) -> None:
    """Write a Flower app without code: every node runs the fedpriv that it has installed."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text("Runs the installed fedpriv.\n")
    settings = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in config.items()]
    lines = [
        "[project]",
        'name = "fedpriv-app"',
        f'version = "{__version__}"',
        'description = "Runs the installed fedpriv"',
        "dependencies = []",
        "[tool.flwr.app]",
        'publisher = "fedpriv"',
        'fab-include = ["README.md"]',
        "[tool.flwr.app.components]",
        'serverapp = "fedpriv.app.server:app"',
        'clientapp = "fedpriv.app.client:app"',
        "[tool.flwr.app.config]",
        *settings,
    ]
    (folder / "pyproject.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def reserved(port: int) -> Iterator[None]:
    """Keep `free_port` from giving anyone else a port. A server can still listen on it.

    A program takes seconds to start, in which another node of this machine may pick its port.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", port))
        yield


def wait_until_listening(port: int, process: Process, host: str = "127.0.0.1") -> bool:
    """Return False if `process` ends, or takes too long, before it listens."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            socket.create_connection((host, port), timeout=1).close()
            return True
        time.sleep(0.1)
    return False


@contextlib.contextmanager
def supervised(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, log: Path | None = None
) -> Iterator[Process]:
    """Yield a process that ends with the program's exit code. Output goes to `log`, or to ours.

    Neither the program nor anything that it starts outlives us, even if we are killed. Ray and
    Flower detach their helpers, so a process group is not enough. A small supervisor adopts them,
    and ends them all when the program ends or the pipe from us closes.
    """
    with log.open("ab") if log else contextlib.nullcontext() as output:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=folder,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        assert process.stdin is not None
        process.stdin.close()
        process.wait()


def _supervise(command: Sequence[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def watch_parent() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    while program.poll() is None and not stop.wait(0.05):
        pass
    code = program.poll()
    ending = signal.SIGTERM
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(ending)
        psutil.wait_procs(children, timeout=_GRACE_SECONDS)
        ending = signal.SIGKILL
    return 1 if code is None else code


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
