"""One Flower run on the coordinator's SuperLink, whose ServerApp is this process.

The SuperLink announces a reply as soon as its upload starts, and then forgets the request. Flower's
Grid waits there for that one node, while the replies of the others run out of time. This never
waits, so the caller's timeout is the only limit on an upload that keeps moving.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from flwr.app import Error, Message, Metadata
from flwr.app.message.message import make_message
from flwr.cli.build import build_fab_from_disk
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import run_from_proto
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.control_pb2 import StartRunRequest, StopRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest
from flwr.proto.node_pb2 import Node, NodeInfo
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fedpriv.app.processes import write_bundle
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator.superlink import controlling, running_superlink, unfinished_runs
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.runtime import acquire
from fedpriv.strategies.messages import FAILED

_POLL_SECONDS = 0.1  # nodes look for messages every 3 s, so asking sooner only burns time


class Busy(FedprivError):
    def __init__(self) -> None:
        super().__init__("Another command is talking to the regions.", "Wait for it to end.")


@contextlib.contextmanager
def connect(kit: CoordinatorKit, bundle: bytes | None = None) -> Iterator[Grid]:
    """A Grid of the admitted regions. Raises ServerDown when the SuperLink goes away."""
    runtime = running_superlink(kit)
    with kit.exclusive("session", Busy()), controlling(runtime) as control:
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
        names = {keys.public_pem(key): name for name, key in self._kit.admitted().items()}
        return [
            NodeInfo(node_id=node.node_id, name=names[node.public_key])
            for node in super().get_nodes()
            if node.public_key in names
        ]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Unlike Flower's, one reply that is slow or cannot be unpacked loses no other."""
        time.sleep(_POLL_SECONDS)
        return self._inbox.collect(list(message_ids))


_EXPIRED = (ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE)
# A full line can crowd out a node's heartbeats, so being offline is not enough to give it up.
_SILENT_SECONDS = 60
_SUPERLINK = Node(node_id=SUPERLINK_NODE_ID)


@dataclass
class _Upload:
    metadata: Metadata  # checked by the SuperLink; the copy inside the reply is the node's word
    root: str
    missing: list[str]  # the next to arrive is last
    moved_at: float
    contents: dict[str, bytes] = field(default_factory=dict)

    @staticmethod
    def announced(metadata: Metadata, tree: ObjectTree) -> "_Upload":
        pieces = dict.fromkeys(each.object_id for each in iterate_object_tree(tree))
        return _Upload(metadata, tree.object_id, list(reversed(pieces)), time.monotonic())

    def failure(self, reason: str) -> Message:
        return make_message(self.metadata, error=Error(FAILED, reason))

    def unpacked(self) -> Message:
        try:
            reply = inflate_object_from_contents(self.root, self.contents)
        except Exception:  # the bytes are a stranger's, and Flower's parsers raise many types
            reply = None
        if not isinstance(reply, Message):
            return self.failure("An unreadable reply.")
        if reply.has_error():
            return make_message(self.metadata, error=reply.error)
        return make_message(self.metadata, content=reply.content)


@dataclass
class Inbox:
    client: RuntimeHttpClient
    run_id: int
    online: Callable[[], Iterable[int]]
    _uploads: dict[str, _Upload] = field(default_factory=dict)  # by the request's id

    def collect(self, requests: Collection[str]) -> list[Message]:
        """The replies that are whole by now. Uploads for any other request are cancelled."""
        for stale in self._uploads.keys() - set(requests):
            self._close(stale)
        unanswered = [request for request in requests if request not in self._uploads]
        pulled = self.client.PullMessages(PullAppMessagesRequest(message_ids=unanswered))
        for head, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            upload = _Upload.announced(metadata_from_proto(head.metadata), tree)
            self._uploads[upload.metadata.reply_to_message_id] = upload
        replies = []
        for request, upload in list(self._uploads.items()):
            if (reply := self._advance(upload)) is not None:
                self._close(request)
                replies.append(reply)
        # For an expired message the SuperLink makes up an error. That region was late, no more.
        return [each for each in replies if not (each.has_error() and each.error.code in _EXPIRED)]

    def _advance(self, upload: _Upload) -> Message | None:
        """Fetch the pieces that have arrived. Returns the reply, or its failure, once known."""
        while upload.missing:
            piece = self.client.PullObject(
                PullObjectRequest(node=_SUPERLINK, run_id=self.run_id, object_id=upload.missing[-1])
            )
            if not piece.object_found:  # the SuperLink drops an upload that stalls for 180 s
                return upload.failure("The upload stalled.")
            if not piece.object_available:
                silent = time.monotonic() - upload.moved_at >= _SILENT_SECONDS
                gone = silent and upload.metadata.src_node_id not in self.online()
                return upload.failure("The node went away.") if gone else None
            upload.contents[upload.missing.pop()] = piece.object_content
            upload.moved_at = time.monotonic()
        return upload.unpacked()

    def _close(self, request: str) -> None:
        """The SuperLink then frees the pieces, and refuses the rest, which frees the node."""
        root = self._uploads.pop(request).root
        self.client.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(
                node=_SUPERLINK, run_id=self.run_id, message_object_id=root
            )
        )
