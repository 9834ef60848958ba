"""`deploy node`: Flower's SuperNode for the connection, and this process for the answers."""

import contextlib
import functools
import importlib
import io
import logging
import os
import select
import tempfile
import time
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

import httpx
from flwr.app import Context, Error, Message

from fedpriv.app.flower_internals import programs
from fedpriv.app.flower_internals.endpoint import CLIENT_APP, Endpoint
from fedpriv.app.flower_internals.tasks import RuntimeTask
from fedpriv.core import kernels
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node import region
from fedpriv.deploy.node.check import Unreachable, check_connection, without_compiled_step
from fedpriv.deploy.node.records import identity, records
from fedpriv.models.hardware import use_threads
from fedpriv.privacy.spends import budget_after
from fedpriv.strategies.messages import HELLO, KEY_EXCHANGE, REFUSED, BadMessage, Request

_WATCH_SECONDS = 1  # between two looks at whether the SuperNode still runs
_RETRY_SECONDS = 3
_ENTRY_POINT = "fedpriv.app.client:app"
_FILES_WITHOUT_CODE = {"README.md", "pyproject.toml", ".info/CONTENT"}
_LARGEST_DESCRIPTION = 2**16
_IN_THE_LOG = {HELLO: "a greeting", KEY_EXCHANGE: "a message about keys"}


def run_node(kit: RegionKit) -> NoReturn:
    """Serve until stopped. It waits out a server that is away, and ends on any fault of its own."""
    kit.require_joined()
    running = FedprivError(f"A node is already running with {kit.folder}.", "Stop it first.")
    with kit.exclusive("node", running):
        kit.policy()
        kit.ledger().renew_seal()
        keys.read_private_key(kit.key)
        records(kit)  # now, so that an error in the file is never the answer to a request
        identity(kit)
        _import_trainers(kit)
        while True:
            _wait_for_server(kit)
            _serve(kit)
            _log("The connection has ended. Connecting again.")
            time.sleep(1)


def _import_trainers(kit: RegionKit) -> None:
    """Import ahead of the first round, whose timeout should not have to allow for it."""
    use_threads(1)
    if not kernels.available:
        notify(without_compiled_step(kit.policy()))
        importlib.import_module("fedpriv.models.dense.stacked")
    if "opacus" in kit.policy().trainers:
        importlib.import_module("fedpriv.models.dense.reference")


def _wait_for_server(kit: RegionKit) -> None:
    told = False
    while True:
        try:
            return check_connection(kit)
        except Unreachable as error:
            if not told:
                _log(f"{error} Waiting for it.")
            told = True
            time.sleep(_RETRY_SECONDS)


def _serve(kit: RegionKit) -> None:
    """Take tasks until the SuperNode ends, as it does once its SuperLink has restarted."""
    config, endpoint = kit.config(), Endpoint()
    command = programs.python_command(programs.flower_supernode)
    command += ["--superlink", str(config.server), "--root-certificates", str(kit.ca_cert)]
    command += ["--auth-supernode-private-key", str(kit.key)]
    with (
        tempfile.TemporaryDirectory(prefix="fedpriv-") as home,
        _bell(Path(home, programs.BELL)) as has_rung,
        endpoint.served_by("SuperNode", command, Path(home)) as supernode,
        contextlib.suppress(httpx.TransportError),
        endpoint.dispatcher(CLIENT_APP) as acquire,
    ):
        _log(f"{config.region} is connected to {config.server}.")
        told = 1.0
        while supernode.poll() is None:
            if has_rung() and (acquired := acquire()):
                with endpoint.task(*acquired) as task:
                    _answer_task(task, kit)
                left = _fraction_left(kit, told)
                if left != told:  # the log then shows it, should the kit ever be lost
                    _log(f"{left:.1%} of the budget is left.")
                told = left


@contextlib.contextmanager
def _bell(path: Path) -> Iterator[Callable[[], bool]]:
    """Yield a function that waits a while for the SuperNode to ring, as it does for each task."""
    os.mkfifo(path, 0o600)
    # Opened for writing too, or it would read as ended whenever the SuperNode has not opened it.
    with path.open("r+b", buffering=0) as pipe:
        yield lambda: bool(select.select([pipe], [], [], _WATCH_SECONDS)[0] and pipe.read(1))


def _fraction_left(kit: RegionKit, earlier: float) -> float:
    """Return what is left of the budget. Raises if the ledger is no longer sound."""
    try:
        spends = kit.ledger().spends()
    except FedprivError:
        time.sleep(2)  # for the SuperNode to pass on the refusal, so that the server learns why
        raise
    try:
        policy = kit.policy()
    except FedprivError:  # each request is refused until its operator has put it right
        return earlier
    return earlier if policy.epsilon == "unlimited" else budget_after(spends, policy).share_left


def _answer_task(task: RuntimeTask, kit: RegionKit) -> None:
    try:
        message, reply = task.answer(functools.partial(answer, kit=kit))
    except Exception:
        # Left unfinished, the task expires and the SuperNode sends an error in its place.
        logging.getLogger(__name__).exception("A message could not be fetched or answered")
        return
    kind = _in_words(message)
    _log(f"Refused {kind}: {reply.error.reason}" if reply.has_error() else f"Answered {kind}.")


def _in_words(message: Message) -> str:
    if kind := _IN_THE_LOG.get(message.metadata.message_type):
        return kind
    with contextlib.suppress(BadMessage, ValueError):  # Flower's, for a message without content
        request = Request.read(message.content)
        return f"round {request.round} of a question ({request.query.question})"
    return "an unreadable request"


def _log(text: str) -> None:
    notify(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {text}")


def answer(message: Message, context: Context, bundle: bytes, kit: RegionKit) -> Message:
    """Return the reply of the installed ClientApp. No other app is ever run."""
    if not _holds_no_code(bundle):
        refusal = "it runs only the fedpriv that its operator installed, and no other app"
        return Message(Error(REFUSED, refusal), reply_to=message)
    # The run config is the server's to write, so the app never sees it.
    own = Context(context.run_id, context.node_id, {"kit": str(kit.folder)}, context.state, {})
    try:
        return region.app(message, own)
    except ValueError:  # Flower's, for a type without a handler; the app keeps its own errors home
        return Message(Error(REFUSED, "it knows no such type of message"), reply_to=message)


def _holds_no_code(bundle: bytes) -> bool:
    """Tell whether the bundle just names the installed app. No bundle is ever unpacked."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            if not set(archive.namelist()) <= _FILES_WITHOUT_CODE:
                return False
            with archive.open("pyproject.toml") as file:
                description = tomllib.loads(file.read(_LARGEST_DESCRIPTION).decode())
        return bool(description["tool"]["flwr"]["app"]["components"]["clientapp"] == _ENTRY_POINT)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False
