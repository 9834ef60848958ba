"""One Flower run on the coordinator's SuperLink, whose ServerApp is this process."""

import contextlib
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import httpx
from flwr.app import Message
from flwr.cli.build import build_fab_from_disk
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import StartRunRequest, StopRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fedpriv.app.flower_tools import write_bundle
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator.control import controlling, running_superlink, unfinished_runs
from fedpriv.deploy.coordinator.inbox import Inbox
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.runtime import acquire

_POLL_SECONDS = 0.1  # nodes look for messages every 3 s, so asking sooner only burns time


class Busy(FedprivError):
    def __init__(self) -> None:
        super().__init__("Another command is talking to the regions.", "Wait for it to end.")


@contextlib.contextmanager
def connect(kit: CoordinatorKit, bundle: bytes | None = None) -> Iterator[Grid]:
    """A Grid of the admitted regions. Raises ServerDown when the SuperLink goes away."""
    runtime = running_superlink(kit)
    with kit.claimed("session", Busy()), controlling(runtime) as control:
        # Whatever a killed command left waiting would reach the nodes first, and be charged.
        for stale in unfinished_runs(control):
            control.StopRun(StopRunRequest(run_id=stale))
        run_id = control.StartRun(StartRunRequest(fab=Fab(content=bundle or _bundle()))).run_id
        try:
            with runtime.dispatcher() as dispatcher:
                task = acquire(dispatcher, TaskType.SERVER_APP)
            if task is None or task[0] != run_id:
                raise Busy
            with runtime.task(task[1]) as client:
                yield _AdmittedGrid(kit, client, task[1])
        finally:
            with contextlib.suppress(httpx.HTTPError):
                control.StopRun(StopRunRequest(run_id=run_id))
                unfinished_runs(control)  # listing makes the SuperLink forget the run's messages


def _bundle() -> bytes:
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        write_bundle(Path(scratch), {})
        return build_fab_from_disk(Path(scratch))


class _AdmittedGrid(HttpGrid):
    def __init__(self, kit: CoordinatorKit, client: RuntimeHttpClient, token: str) -> None:
        super().__init__(token=token)
        self._kit, self._client = kit, client
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.run_id, TaskIdentity.task_id = task.run.run_id, task.task_id
        TaskIdentity.node_id = task.context.node_id
        self.set_run(run_from_proto(task.run))
        self._inbox = Inbox(client, task.run.run_id, self.get_node_ids)

    def get_nodes(self) -> list[NodeInfo]:
        """A node's name is the one that the kit gives its key, never one that the node claims."""
        names = {keys.flower_form(key): name for name, key in self._kit.admitted().items()}
        return [
            NodeInfo(node_id=node.node_id, name=names[node.public_key])
            for node in super().get_nodes()
            if node.public_key in names
        ]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Unlike Flower's, one reply that is slow or cannot be unpacked loses no other."""
        time.sleep(_POLL_SECONDS)
        return self._inbox.collect(list(message_ids))
