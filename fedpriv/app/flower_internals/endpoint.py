"""The clients of a SuperLink's and a SuperNode's HTTP interfaces.

Flower's own SuperExec unpacks the bundle that came with a task and imports what it names, in a
new process each time. fedpriv starts no SuperExec. It takes the tasks itself and calls the app
that is installed, so no code from the network is ever run and nothing is imported twice.
"""

import contextlib
import os
import secrets
import ssl
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app.message import array
from flwr.common import constant
from flwr.proto import fab_pb2, node_pb2
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    ListRunsRequest,
    RegisterNodeRequest,
    StartRunRequest,
    StopRunRequest,
    UnregisterNodeRequest,
)
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore import retry
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from fedpriv.app import processes
from fedpriv.app.flower_internals.tasks import RuntimeTask
from fedpriv.core import files
from fedpriv.core.errors import FedprivError

CLIENT_APP, SERVER_APP = TaskType.CLIENT_APP, TaskType.SERVER_APP
UNREGISTERED = "unregistered"

_HEARTBEAT_SECONDS = 10  # Flower gives a task up after 60 silent ones
# Flower sends an array in chunks, two at a time. It waits 30 s for the answer to one, and drops an
# upload after 180 s without a whole one. Its own 5 MiB would fail a slow line at any timeout.
_CHUNK_BYTES = 2**18


def codeless_bundle() -> bytes:
    """Return a Flower app that only names the installed fedpriv."""
    from flwr.cli.build import build_fab_from_disk  # it loads slowly

    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        processes.write_bundle(Path(scratch), {})
        return build_fab_from_disk(Path(scratch))


def sign_in_and_out(
    url: str, trust: ssl.SSLContext, key: EllipticCurvePrivateKey, pem: bytes, last_id: int | None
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
    sign_in = ActivateNodeRequest(
        public_key=pem, heartbeat_interval=constant.HEARTBEAT_MIN_INTERVAL
    )
    with FleetHttpClient(url, interceptors=[Recorder(), signer], verify=trust) as fleet:
        try:
            node = fleet.ActivateNode(sign_in)
        except httpx.HTTPStatusError:
            # A SuperLink takes a killed node to be online for a minute, and refuses its successor.
            if last_id is not None:
                with contextlib.suppress(httpx.HTTPStatusError):
                    fleet.DeactivateNode(DeactivateNodeRequest(node_id=last_id))
            node = fleet.ActivateNode(sign_in)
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
        with (
            processes.reserved(self.port),
            processes.supervised(command + options, quiet, home) as process,
        ):
            if not processes.wait_until_listening(self.port, process):
                raise FedprivError(f"Flower's {name} did not start.", "Its output is above.")
            yield process

    @contextlib.contextmanager
    def control(self) -> Iterator["Control"]:
        with self._client(ControlHttpClient) as client:
            yield Control(client)

    @contextlib.contextmanager
    def dispatcher(self, task_type: str) -> Iterator[Callable[[], tuple[int, str] | None]]:
        """Yield a function that takes the oldest waiting task, and returns its run and token."""

        def acquire() -> tuple[int, str] | None:
            answer = client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
            return (answer.task.run_id, answer.token) if answer.token else None

        methods = ["/flwr.proto.Runtime/AcquireTask"]
        signer = SuperExecAuthHttpInterceptor(master_secret=self.secret, protected_methods=methods)
        with self._client(RuntimeHttpClient, signer) as client:
            yield acquire

    @contextlib.contextmanager
    def task(self, run_id: int, token: str) -> Iterator[RuntimeTask]:
        """Yield an acquired task, which stays alive until the block ends."""

        def beat() -> None:
            while not done.wait(_HEARTBEAT_SECONDS):
                with contextlib.suppress(httpx.HTTPError):  # the task's next call will tell
                    client.SendTaskHeartbeat(SendTaskHeartbeatRequest())

        vars(array)["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = _CHUNK_BYTES
        done, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
        with self._client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:
            heart.start()
            try:
                yield RuntimeTask(client, run_id)
            finally:
                done.set()
                heart.join()

    def _client(self, kind: Any, *interceptors: object) -> Any:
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

    client: ControlHttpClient

    def nodes(self) -> dict[bytes, node_pb2.NodeInfo]:
        """Return the nodes by key. A SuperLink remembers revoked keys too, until it restarts."""
        listed = self.client.ListNodes(ListNodesRequest()).nodes_info
        return {node.public_key: node for node in listed}

    def accept_only(self, keys: Collection[bytes]) -> None:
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
