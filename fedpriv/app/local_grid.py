"""A Grid that calls the ClientApp in this process."""

import copy
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from flwr.app import Context, Error, Message, RecordDict
from flwr.serverapp import Grid

from fedpriv.app.flower_internals import act_as, assign_id
from fedpriv.strategies.messages import FAILED

RUN_ID, SERVER_NODE = 1, 1


class LocalGrid(Grid):
    def __init__(self, client: Callable[[Message, Context], Message], nodes: int) -> None:
        act_as(RUN_ID, 1, SERVER_NODE)
        self._client = client
        self._replies: dict[str, Message] = {}
        self._contexts = {
            node: Context(RUN_ID, node, {"partition-id": partition}, RecordDict(), {})
            for partition, node in enumerate(range(SERVER_NODE + 1, SERVER_NODE + 1 + nodes))
        }

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._deliver(message) for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver(self, message: Message) -> str:
        message_id = assign_id(message)
        # A copy, as a network would make. Nodes take turns, so each one's clock starts now.
        received = copy.deepcopy(message)
        received.metadata.created_at = time.time()
        try:
            reply = self._client(received, self._contexts[message.metadata.dst_node_id])
        except Exception:
            reply = Message(Error(FAILED, "The client raised."), reply_to=received)
        if time.time() - received.metadata.created_at <= message.metadata.ttl:
            self._replies[message_id] = reply
        return message_id

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("An in-process Grid has no SuperLink behind it.")

    set_run = create_message = _unsupported
    run = property(_unsupported)
