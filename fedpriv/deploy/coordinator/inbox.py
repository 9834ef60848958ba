"""The coordinator's replies, collected piece by piece as the nodes upload them.

The SuperLink announces a reply as soon as its upload starts, and then forgets the request. Flower's
Grid waits there for that one node, while the replies of the others run out of time. This never
waits, so the caller's timeout is the only limit on an upload that keeps moving.
"""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from flwr.app import Error, Message, Metadata
from flwr.app.message.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.runtime import RuntimeHttpClient

from fedpriv.strategies.messages import FAILED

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
