"""Flower's Runtime API, through which a process takes a task from a SuperLink or a SuperNode.

Flower's own SuperExec unpacks the bundle that came with the task and imports what it names, in a
new process each time. fedpriv starts no SuperExec. It takes the tasks itself and calls the app
that is installed, so no code from the network is ever run and nothing is imported twice. These
clients are not public in Flower, which is why its version is pinned.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from flwr.app.message import array
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker, constant
from flwr.supercore.runtime import RuntimeHttpClient

from fedpriv.app.processes import child_environment

_HEARTBEAT_SECONDS = 10  # Flower gives a task up after 60 silent ones
# Flower sends an array in pieces, two at a time. It waits 30 s for the answer to one, and drops an
# upload after 180 s without a whole one. Its own 5 MiB would fail a slow line at any timeout.
_PIECE_BYTES = 2**18


@dataclass(frozen=True)
class Runtime:
    port: int
    secret: bytes = field(repr=False)  # keeps the machine's other users from taking tasks
    authority: bytes | None = None  # None for plain HTTP

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def dispatcher(self) -> RuntimeHttpClient:
        methods = ["/flwr.proto.Runtime/AcquireTask"]
        signer = SuperExecAuthHttpInterceptor(master_secret=self.secret, protected_methods=methods)
        return self._client(signer)

    @contextlib.contextmanager
    def task(self, token: str) -> Iterator[RuntimeHttpClient]:
        """A client for one task, which stays alive until the block ends."""
        vars(array)["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = _PIECE_BYTES
        done = threading.Event()
        with self._client(RuntimeTokenHttpInterceptor(token)) as client:

            def beat() -> None:
                while not done.wait(_HEARTBEAT_SECONDS):
                    with contextlib.suppress(httpx.HTTPError):  # the task's next call will tell
                        client.SendTaskHeartbeat(SendTaskHeartbeatRequest())

            heart = threading.Thread(target=beat, daemon=True)
            heart.start()
            try:
                yield client
            finally:
                done.set()
                heart.join()

    def _client(self, interceptor: ProtobufClientInterceptor) -> RuntimeHttpClient:
        bypass_proxy_for_loopback()
        return RuntimeHttpClient.from_server_address(
            self.address,
            self.authority is None,
            self.authority,
            [interceptor],
            retry_invoker=retry(),
        )


def acquire(dispatcher: RuntimeHttpClient, task_type: str) -> tuple[int, str] | None:
    """The run and the token of the oldest waiting task."""
    answer = dispatcher.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
    return (answer.task.run_id, answer.token) if answer.token else None


def retry() -> RetryInvoker:
    """For a kept connection that the other end has just closed. Flower's own never gives up."""
    return RetryInvoker(lambda: constant(0.2), httpx.TransportError, max_tries=3, max_time=None)


def bypass_proxy_for_loopback() -> None:
    """httpx obeys HTTPS_PROXY, and a site's web proxy must not carry what is meant for loopback."""
    for name in ("NO_PROXY", "no_proxy"):
        hosts = os.environ.get(name) or os.environ.get(name.swapcase()) or ""
        if "127.0.0.1" not in hosts.split(","):
            os.environ[name] = ",".join(filter(None, [hosts, "127.0.0.1,localhost"]))


def quiet_environment(home: Path) -> dict[str, str]:
    """For a SuperLink or a SuperNode, which would otherwise log every poll."""
    bypass_proxy_for_loopback()
    return {"FLWR_LOG_LEVEL": "ERROR", **child_environment(home)}
