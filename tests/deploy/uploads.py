"""Uploads that stall and go on, through the real proxy and SuperLink. The test is the nodes."""

import contextlib

import numpy as np
from deploy.processes import PATIENCE, until
from flwr.app import Message, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError
from flwr.supernode.fleet_http_connection import http_request_response
from pytest import MonkeyPatch, raises

from fedpriv.deploy.coordinator import preflight, session
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits import keys
from fedpriv.strategies.messages import FAILED, read_vector, vector_record

_SIZE = 200_000


class _Node:
    def __init__(self, kit, stack):
        key = keys.read_private_key(kit.key)
        self.name, self.connection = (
            kit.config().region,
            stack.enter_context(contextlib.ExitStack()),
        )
        address, pair = str(kit.config().server), (key, key.public_key())
        calls = http_request_response(address, False, str(kit.ca_cert), pair)
        _, self._receive, self._send, _, _, _, self._push, _ = self.connection.enter_context(calls)

    def start_reply(self, grid, seed):
        """Has itself asked, and announces its reply. Returns the request's id."""
        asked = Message(RecordDict(), preflight.connected(grid)[self.name], "train", ttl=PATIENCE)
        (request,) = grid.push_messages([asked])
        self.values = np.random.default_rng(seed).random(_SIZE, np.float32)
        content = RecordDict({"update": vector_record(self.values)})
        reply = Message(content, reply_to=until(self._receive)[0])
        reply.metadata.__dict__["_message_id"] = reply.object_id
        wanted, session = self._send(reply, get_object_tree(reply), 0.0)
        objects = get_all_nested_objects(reply)
        self.pieces = [
            (reply.metadata.run_id, session, each, objects[each].deflate()) for each in wanted
        ]
        return request

    def upload(self, pieces=None):
        for _ in range(pieces or len(self.pieces)):
            self._push(*self.pieces.pop())

    def is_author_of(self, reply):
        return np.array_equal(read_vector(reply.content, "update", _SIZE), self.values)


def an_unfinished_upload_holds_up_nobody(federation):
    with contextlib.ExitStack() as stack:
        grid = stack.enter_context(connect(federation.coordinator))
        slow, quick = (_Node(kit, stack) for kit in federation.regions.values())
        requests = [slow.start_reply(grid, 0), quick.start_reply(grid, 1)]
        assert max(len(piece[-1]) for piece in slow.pieces) < 300_000
        slow.upload(2)
        quick.upload()
        (reply,) = grid.pull_messages(requests)
        assert quick.is_author_of(reply)
        # However long it has been silent, a node that is online may still finish.
        stack.enter_context(MonkeyPatch.context()).setattr(session, "_SILENT_SECONDS", 0)
        while slow.pieces:
            assert grid.pull_messages(requests[:1]) == []
            slow.upload(1)
        (reply,) = grid.pull_messages(requests[:1])
        assert slow.is_author_of(reply)

        too_late = slow.start_reply(grid, 2)
        assert grid.pull_messages([too_late]) == []
        dying = quick.start_reply(grid, 3)
        quick.upload(2)
        assert grid.pull_messages([dying]) == []
        with raises(ObjectPushError):
            slow.upload()
        quick.connection.close()
        (reply,) = grid.pull_messages([dying])
        assert (reply.metadata.reply_to_message_id, reply.error.code) == (dying, FAILED)
