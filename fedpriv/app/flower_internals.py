"""All that needs a name which Flower does not make public. This is why its version is pinned.

Flower's own SuperExec unpacks the bundle that came with a task and imports what it names, in a
new process each time. fedpriv starts no SuperExec. It takes the tasks itself and calls the app
that is installed, so no code from the network is ever run and nothing is imported twice.

What `import flwr` does not load anyway is imported late: an in-process run must not wait for it.
"""

import contextlib
import math
import os
import secrets
import ssl
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import httpx
from flwr.app import Context, Message, Metadata
from flwr.app.message import array
from flwr.app.message.message import make_message as make_message
from flwr.common import constant, serde, serde_utils
from flwr.proto import fab_pb2, message_pb2, node_pb2
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.task_identity import TaskIdentity

from fedpriv.app import processes
from fedpriv.core import files
from fedpriv.core.errors import FedprivError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
    from flwr.supercore.control import ControlHttpClient
    from flwr.supercore.runtime import RuntimeHttpClient

CLIENT_APP, SERVER_APP = TaskType.CLIENT_APP, TaskType.SERVER_APP
EXPIRED = (constant.ErrorCode.MESSAGE_UNAVAILABLE, constant.ErrorCode.REPLY_MESSAGE_UNAVAILABLE)
UNREGISTERED = "unregistered"

_SUPERLINK = node_pb2.Node(node_id=constant.SUPERLINK_NODE_ID)
_HEARTBEAT_SECONDS = 10  # Flower gives a task up after 60 silent ones
# Flower sends an array in chunks, two at a time. It waits 30 s for the answer to one, and drops an
# upload after 180 s without a whole one. Its own 5 MiB would fail a slow line at any timeout.
_CHUNK_BYTES = 2**18


def act_as(run_id: int, task_id: int, node_id: int) -> None:
    """Set the sender of this process's messages. Every new Message reads it."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = run_id, task_id, node_id


def assign_id(message: Message) -> str:
    """Give `message` an id, as a SuperLink would, and return it."""
    message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
    return message.metadata.message_id


def inflate(root: str, objects: dict[str, bytes]) -> object:
    """Return what the objects of one upload add up to."""
    from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

    return inflate_object_from_contents(root, objects)


def codeless_bundle() -> bytes:
    from flwr.cli.build import build_fab_from_disk

    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        processes.write_bundle(Path(scratch), {})
        return build_fab_from_disk(Path(scratch))


def flower_command() -> None:
    from flwr.cli.app import app

    app(prog_name="flwr")


def flower_supernode() -> NoReturn:
    """Run Flower's `flower-supernode`, and end the process when its main loop ends.

    After a broken TLS handshake the loop returns, while a thread of its web server keeps the
    process alive. It would then look healthy for ever and fetch nothing.
    """
    try:
        from flwr.supernode import cli, start_client_internal

        poll_sooner(vars(start_client_internal))
        cli.flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


def poll_sooner(loop: dict[str, Any]) -> None:
    """Make the SuperNode's `loop` pause briefly while a run is going on, and as ever when idle.

    It sleeps 3 s between looks for a request, and 0.5 s between looks for the reply.
    """
    push, busy_at = loop["_push_messages"], -math.inf

    def push_messages(**arguments: Any) -> None:
        nonlocal busy_at
        busy_at = time.monotonic()
        push(**arguments)
        busy_at = time.monotonic()

    def sleep(seconds: float) -> None:
        # A tenth of Flower's pause at first, then a quarter of the wait so far.
        time.sleep(min(seconds, max(seconds / 10, (time.monotonic() - busy_at) / 4)))

    loop.update(_push_messages=push_messages, time=SimpleNamespace(sleep=sleep))


def sign_in_and_out(
    url: str, trust: ssl.SSLContext, key: "EllipticCurvePrivateKey", pem: bytes, last_id: int | None
) -> tuple[int, dict[str, str]]:
    """Return the id that the Fleet API gives the node with `key`, and the responses' headers."""
    from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    headers: dict[str, str] = {}

    class Recorder:
        def intercept(self, context: Any, call_next: Callable[[Any], httpx.Response]) -> Any:
            headers.update((response := call_next(context)).headers)
            return response

    os.environ.update(processes.no_proxy())
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    with FleetHttpClient(url, interceptors=[Recorder(), signer], verify=trust) as fleet:
        # A SuperLink holds a killed node for online for a minute, and refuses its successor.
        if last_id is not None:
            with contextlib.suppress(httpx.HTTPStatusError):
                fleet.DeactivateNode(DeactivateNodeRequest(node_id=last_id))
        interval = constant.HEARTBEAT_MIN_INTERVAL
        node = fleet.ActivateNode(ActivateNodeRequest(public_key=pem, heartbeat_interval=interval))
        fleet.DeactivateNode(DeactivateNodeRequest(node_id=node.node_id))
    return node.node_id, headers


@dataclass(frozen=True)
class Endpoint:
    """The loopback port on which a SuperLink or a SuperNode serves this machine."""

    port: int = field(default_factory=processes.free_port)
    # The secret keeps the machine's other users from taking tasks.
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    ca_cert: bytes | None = None  # None for plain HTTP

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def served_by(self, name: str, command: list[str], home: Path) -> Iterator[processes.Process]:
        """Start a SuperLink or a SuperNode without a SuperExec, and yield it once it listens."""
        files.write_atomically(home / "secret", self.secret, private=True)
        options = ["--host", "127.0.0.1", "--port", str(self.port)]
        options += ["--isolation", "process", "--superexec-auth-secret-file", "secret"]
        quiet = {"FLWR_LOG_LEVEL": "ERROR", **processes.child_environment(home)}  # no line a poll
        with processes.supervised(command + options, quiet, home) as process:
            if not processes.wait_until_listening(self.port, process):
                raise FedprivError(f"Flower's {name} did not start.", "Its output is above.")
            yield process

    @contextlib.contextmanager
    def control(self) -> Iterator["Control"]:
        from flwr.supercore.control import ControlHttpClient

        with self._client(ControlHttpClient) as client:
            yield Control(client)

    @contextlib.contextmanager
    def dispatcher(self, task_type: str) -> Iterator[Callable[[], tuple[int, str] | None]]:
        """Yield a function that takes the oldest waiting task, and returns its run and token."""
        from flwr.proto.runtime_pb2 import AcquireTaskRequest
        from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient

        def acquire() -> tuple[int, str] | None:
            answer = client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
            return (answer.task.run_id, answer.token) if answer.token else None

        methods = ["/flwr.proto.Runtime/AcquireTask"]
        signer = SuperExecAuthHttpInterceptor(master_secret=self.secret, protected_methods=methods)
        with self._client(RuntimeHttpClient, signer) as client:
            yield acquire

    @contextlib.contextmanager
    def task(self, run_id: int, token: str) -> Iterator["RuntimeTask"]:
        """Yield an acquired task, which stays alive until the block ends."""
        from flwr.proto.runtime_pb2 import SendTaskHeartbeatRequest
        from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient

        def beat() -> None:
            while not done.wait(_HEARTBEAT_SECONDS):
                with contextlib.suppress(httpx.HTTPError):  # the task's next call will tell
                    client.SendTaskHeartbeat(SendTaskHeartbeatRequest())

        vars(array)["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = _CHUNK_BYTES
        done, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
        with self._client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:
            heart.start()
            try:
                yield RuntimeTask(client, run_id, token)
            finally:
                done.set()
                heart.join()

    def _client(self, kind: Any, *interceptors: object) -> Any:
        from flwr.supercore import retry

        os.environ.update(processes.no_proxy())
        # For a kept connection that the other end has just closed. Flower's own never gives up.
        thrice = retry.RetryInvoker(
            lambda: retry.constant(0.2), httpx.TransportError, max_tries=3, max_time=None
        )
        return kind.from_server_address(
            self.address, self.ca_cert is None, self.ca_cert, interceptors, retry_invoker=thrice
        )


@dataclass(frozen=True)
class Control:
    """A SuperLink's Control API. It knows a node by its public key, in PEM form."""

    client: "ControlHttpClient"

    def nodes(self) -> dict[bytes, node_pb2.NodeInfo]:
        """Return the nodes by key. A SuperLink remembers revoked keys too, until it restarts."""
        from flwr.proto.control_pb2 import ListNodesRequest

        listed = self.client.ListNodes(ListNodesRequest()).nodes_info
        return {node.public_key: node for node in listed}

    def accept_only(self, keys: Collection[bytes]) -> None:
        from flwr.proto.control_pb2 import RegisterNodeRequest, UnregisterNodeRequest

        known = self.nodes()
        for key, node in known.items():
            if key not in keys and node.status != UNREGISTERED:
                self.client.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
        for key in keys:
            if key not in known:
                self.client.RegisterNode(RegisterNodeRequest(public_key=key))

    @contextlib.contextmanager
    def only_run(self, bundle: bytes) -> Iterator[int]:
        """Stop every other run, and yield the id of a new one that ends with the block."""
        from flwr.proto.control_pb2 import ListRunsRequest, StartRunRequest, StopRunRequest

        # Whatever a killed command left waiting would reach the nodes first, and be charged.
        for other, known in self.client.ListRuns(ListRunsRequest(limit=1000)).run_dict.items():
            if known.status.status != constant.Status.FINISHED:
                self.client.StopRun(StopRunRequest(run_id=other))
        run = self.client.StartRun(StartRunRequest(fab=fab_pb2.Fab(content=bundle)))
        try:
            yield run.run_id
        finally:
            with contextlib.suppress(httpx.HTTPError):
                self.client.StopRun(StopRunRequest(run_id=run.run_id))
                # Listing makes the SuperLink forget the run's messages.
                self.client.ListRuns(ListRunsRequest(limit=1000))


@dataclass(frozen=True)
class RuntimeTask:
    """One task of the Runtime API: a message for a ClientApp, or the whole run of a ServerApp."""

    client: "RuntimeHttpClient"
    run_id: int
    token: str = field(repr=False)

    def answer(self, app: Callable[[Message, Context, bytes], Message]) -> tuple[Message, Message]:
        """Send what `app` makes of the message and its bundle. Return the message and the reply."""
        from flwr.supernode.runtime import run_clientapp

        message, context, _, bundle = run_clientapp.pull_task_input(self.client)
        reply = app(message, context, bundle.content)
        run_clientapp.push_message(self.client, reply, context)
        run_clientapp.push_task_output(self.client, context, constant.SubStatus.COMPLETED, "")
        return message, reply

    def grid(
        self,
        names: Callable[[], Mapping[bytes, str]],
        pull: Callable[[Grid, list[str]], list[Message]],
    ) -> Grid:
        """Return a ServerApp's Grid of the nodes whose keys have `names`. It receives by `pull`."""
        from flwr.proto.runtime_pb2 import PullTaskInputRequest
        from flwr.superlink.grid import HttpGrid

        class AdmittedGrid(HttpGrid):
            def get_nodes(self) -> list[node_pb2.NodeInfo]:
                admitted = names()
                return [
                    node_pb2.NodeInfo(node_id=node.node_id, name=admitted[node.public_key])
                    for node in super().get_nodes()
                    if node.public_key in admitted
                ]

            def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
                return pull(self, list(message_ids))

        grid = AdmittedGrid(token=self.token)
        grid._client = self.client
        task = self.client.PullTaskInput(PullTaskInputRequest())
        act_as(task.run.run_id, task.task_id, task.context.node_id)
        grid.set_run(serde.run_from_proto(task.run))
        return grid

    def new_uploads(self, requests: Sequence[str]) -> Iterator[tuple[Metadata, str, list[str]]]:
        """Yield each reply whose upload has begun: its metadata, root object and all objects."""
        from flwr.proto.runtime_pb2 import PullAppMessagesRequest

        pulled = self.client.PullMessages(PullAppMessagesRequest(message_ids=requests))
        for head, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            objects = dict.fromkeys(each.object_id for each in iterate_object_tree(tree))
            yield serde_utils.metadata_from_proto(head.metadata), tree.object_id, list(objects)

    def pull_object(self, object_id: str) -> tuple[bool, bytes | None]:
        """Return whether the SuperLink knows of the object, and its content once it has arrived."""
        found = self.client.PullObject(
            message_pb2.PullObjectRequest(node=_SUPERLINK, run_id=self.run_id, object_id=object_id)
        )
        return found.object_found, found.object_content if found.object_available else None

    def close_upload(self, root: str) -> None:
        """Make the SuperLink free a reply's objects and refuse the rest, which frees the node."""
        self.client.ConfirmMessageReceived(
            message_pb2.ConfirmMessageReceivedRequest(
                node=_SUPERLINK, run_id=self.run_id, message_object_id=root
            )
        )
