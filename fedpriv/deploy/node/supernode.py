"""`deploy node`: Flower's SuperNode for the connection, and this process for the answers."""

import contextlib
import importlib
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import httpx
from flwr.supercore.constant import TaskType

from fedpriv.app.flower_tools import free_port, wait_until_listening
from fedpriv.app.supervisor import supervised
from fedpriv.core import files, kernels
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.check import NO_COMPILED_STEP
from fedpriv.deploy.node.knock import Unreachable, knock
from fedpriv.deploy.node.records import identity, records
from fedpriv.deploy.node.worker import answer_task
from fedpriv.deploy.runtime import Runtime, acquire, quiet_environment
from fedpriv.models.hardware import use_threads

_BUSY_POLL, _IDLE_POLL, _IDLE_AFTER = 0.2, 1.0, 20.0  # seconds
_RETRY_SECONDS = 3


def run_node(kit: RegionKit) -> NoReturn:
    """Serve until stopped. It waits out a server that is away, and ends on any fault of its own."""
    kit.require_joined()
    running = FedprivError(f"A node is already running with {kit.folder}.", "Stop it first.")
    with kit.claimed("node", running):
        kit.policy()
        kit.ledger().spends()
        keys.read_private_key(kit.key)
        records(kit)  # now, so that an error in the file is never the answer to a request
        identity(kit)
        _import_trainers(kit)
        while True:
            _wait_for_server(kit)
            _serve(kit)
            notify("The connection has ended. Connecting again.")
            time.sleep(1)


def _import_trainers(kit: RegionKit) -> None:
    """Ahead of the first round, whose timeout should not have to allow for it."""
    use_threads(1)
    if not kernels.available:
        notify(NO_COMPILED_STEP)
        importlib.import_module("fedpriv.models.dense.stacked")
    if "opacus" in kit.policy().trainers:
        importlib.import_module("fedpriv.models.dense.reference")


def _wait_for_server(kit: RegionKit) -> None:
    told = False
    while True:
        try:
            return knock(kit)
        except Unreachable as error:
            if not told:
                notify(f"{error} Waiting for it.")
            told = True
            time.sleep(_RETRY_SECONDS)


def _serve(kit: RegionKit) -> None:
    """Until the SuperNode ends, as it does when a restarted SuperLink no longer knows it."""
    card, runtime = kit.card(), Runtime(free_port(), secrets.token_bytes(32))
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        home = Path(scratch)
        files.write_atomically(home / "secret", runtime.secret, private=True)
        command = [sys.executable, "-m", "fedpriv.deploy.node.flower_supernode"]
        command += ["--superlink", str(card.server)]
        command += ["--root-certificates", str(kit.authority)]
        command += ["--auth-supernode-private-key", str(kit.key)]
        command += ["--isolation", "process", "--superexec-auth-secret-file", "secret"]
        command += ["--host", "127.0.0.1", "--port", str(runtime.port)]
        with supervised(command, quiet_environment(home), home) as supernode:
            if not wait_until_listening(runtime.port, supernode):
                raise FedprivError("Flower's SuperNode did not start.", "Its output is above.")
            notify(f"{card.region} is connected to {card.server}.")
            with contextlib.suppress(httpx.TransportError):
                _take_tasks(kit, runtime, supernode)


def _take_tasks(kit: RegionKit, runtime: Runtime, supernode: "subprocess.Popen[bytes]") -> None:
    last_task = 0.0
    with runtime.dispatcher() as dispatcher:
        while supernode.poll() is None:
            if task := acquire(dispatcher, TaskType.CLIENT_APP):
                answer_task(runtime, task[1], kit)
                _require_sound_ledger(kit)
                last_task = time.monotonic()
            time.sleep(_BUSY_POLL if time.monotonic() - last_task < _IDLE_AFTER else _IDLE_POLL)


def _require_sound_ledger(kit: RegionKit) -> None:
    try:
        kit.ledger().spends()
    except FedprivError:
        time.sleep(2)  # for the SuperNode to pass on the refusal, so that the server learns why
        raise
