"""One Flower run on the coordinator's SuperLink, whose ServerApp is this process.

Whatever the timeout, the SuperLink drops an upload after 180 s without a whole chunk, a SuperNode
repeats a call after 30 s and gives a download up after 500 tries, and HAProxy closes a silent line.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from flwr.app import Error, Message, Metadata
from flwr.serverapp import Grid

from fedpriv.app.flower_internals import tasks as flower
from fedpriv.app.flower_internals.endpoint import SERVER_APP
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator.superlink import admitted_keys, controlling, running_superlink
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.strategies.messages import FAILED

_POLL_SECONDS = 0.05  # looking more often would only take the SuperLink's time from the nodes
# A full line can crowd out a node's heartbeats, so being offline is not enough to give it up.
_SILENT_SECONDS = 60


class Busy(FedprivError):
    def __init__(self) -> None:
        super().__init__("Another command is talking to the regions.", "Wait for it to end.")


@contextlib.contextmanager
def connect(kit: CoordinatorKit, bundle: bytes | None = None) -> Iterator[Grid]:
    """Yield a Grid of the admitted regions. Raises ServerDown when the SuperLink goes away."""
    superlink = running_superlink(kit)
    with (
        kit.exclusive("session", Busy()),
        controlling(superlink) as control,
        control.only_run(bundle or kit.bundle.read_bytes()) as run_id,
    ):
        with superlink.dispatcher(SERVER_APP) as acquire:
            acquired = acquire()
        if acquired is None or acquired[0] != run_id:
            raise Busy
        with superlink.task(*acquired) as task:
            task.become_sender()
            yield _AdmittedGrid(kit, task)


@dataclass
class _Upload:
    metadata: Metadata  # checked by the SuperLink; the copy inside the reply is the node's word
    root: str
    missing: list[str]  # the next to arrive is last
    moved_at: float = field(default_factory=time.monotonic)
    objects: dict[str, bytes] = field(default_factory=dict)

    def failure(self, reason: str) -> Message:
        return flower.make_message(self.metadata, error=Error(FAILED, reason))

    def unpacked(self) -> Message:
        try:
            reply = flower.inflate(self.root, self.objects)
        except Exception:  # the bytes are a stranger's, and Flower's parsers raise many types
            reply = None
        if not isinstance(reply, Message):
            return self.failure("An unreadable reply.")
        if reply.has_error():
            return flower.make_message(self.metadata, error=reply.error)
        return flower.make_message(self.metadata, content=reply.content)


@dataclass
class _AdmittedGrid(Grid):
    """The admitted regions. It collects replies object by object, so a slow one loses no other.

    The SuperLink announces a reply as soon as its upload starts, and then forgets the request.
    Flower's Grid waits there for that one node, while the replies of the others run out of time.
    This never waits, so the caller's timeout is the only limit on an upload that keeps moving.
    """

    kit: CoordinatorKit
    task: flower.RuntimeTask
    uploads: dict[str, _Upload] = field(default_factory=dict)  # by the request's id

    def get_nodes(self) -> list[flower.NodeInfo]:
        """A node's name is the one that the kit gives its key, never one that the node claims."""
        return self.task.online_nodes(admitted_keys(self.kit))

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self.get_nodes()]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return self.task.push(list(messages))

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Return the replies that are whole by now. Uploads for any other request are cancelled."""
        requests = list(message_ids)
        for stale in self.uploads.keys() - set(requests):
            self.task.close_upload(self.uploads.pop(stale).root)
        unanswered = [request for request in requests if request not in self.uploads]
        for metadata, root, objects in self.task.new_uploads(unanswered):
            self.uploads[metadata.reply_to_message_id] = _Upload(metadata, root, objects[::-1])
        replies = []
        for request, upload in list(self.uploads.items()):
            if (reply := self._advance(upload)) is not None:
                self.task.close_upload(self.uploads.pop(request).root)
                # For an expired message the SuperLink makes up an error. That region was just late.
                if not (reply.has_error() and reply.error.code in flower.EXPIRED):
                    replies.append(reply)
        if len(replies) < len(requests):
            time.sleep(_POLL_SECONDS)
        return replies

    def _advance(self, upload: _Upload) -> Message | None:
        """Fetch the objects that have arrived. Return the reply, or its failure, once known."""
        while upload.missing:
            known, content = self.task.pull_object(upload.missing[-1])
            if not known:  # the SuperLink drops an upload that stalls for 180 s
                return upload.failure("The upload stalled.")
            if content is None:
                silent = time.monotonic() - upload.moved_at >= _SILENT_SECONDS
                gone = silent and upload.metadata.src_node_id not in self.get_node_ids()
                return upload.failure("The node went away.") if gone else None
            upload.objects[upload.missing.pop()] = content
            upload.moved_at = time.monotonic()
        return upload.unpacked()

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("fedpriv's commands only push and pull messages.")

    set_run = create_message = send_and_receive = _unused
    run = property(_unused)
