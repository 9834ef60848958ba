"""Ask regions by name, and learn for each either its reply or why there is none."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedpriv.core.console import printable
from fedpriv.strategies.messages import REFUSED, BadMessage

Reply = TypeVar("Reply")
Nodes = Mapping[str, int]  # the node that serves each connected region

NOT_CONNECTED = "is not connected"
_POLL_SECONDS = (0.002, 0.5)  # from, to


@dataclass
class Replies(Generic[Reply]):
    valid: dict[str, Reply] = field(default_factory=dict)  # in the order asked, not of arrival
    failures: dict[str, str] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)  # of the failures, those that declined


@dataclass
class Courier:
    grid: Grid
    nodes: Nodes
    timeout: float
    bytes_sent: int = 0
    bytes_received: int = 0

    def ask(
        self,
        message_type: str,
        contents: Mapping[str, RecordDict],
        read: Callable[[RecordDict], Reply],
    ) -> Replies[Reply]:
        """`read` checks and unpacks a reply, and raises BadMessage on one that it rejects."""
        arrived: dict[str, Message] = {}
        waiting = [name for name in contents if name in self.nodes]
        while waiting:
            # A simulation may have fewer nodes than regions. Each gets one message at a time.
            wave = {self.nodes[name]: name for name in reversed(waiting)}.values()
            arrived |= self._exchange(message_type, {name: contents[name] for name in wave})
            waiting = [name for name in waiting if name not in wave]
        replies: Replies[Reply] = Replies()
        for name in contents:
            if name not in self.nodes:
                replies.failures[name] = NOT_CONNECTED
            elif (message := arrived.get(name)) is None:
                replies.failures[name] = f"did not reply within {self.timeout:g} s"
            elif message.has_error():
                replies.failures[name] = _describe_error(message)
                if message.error.code == REFUSED:
                    replies.refused.add(name)
            else:
                self.bytes_received += _size(message.content)
                try:
                    replies.valid[name] = read(message.content)
                except BadMessage as error:
                    replies.failures[name] = f"sent {error}"
        return replies

    def _exchange(
        self, message_type: str, contents: Mapping[str, RecordDict]
    ) -> dict[str, Message]:
        messages = {
            name: Message(content, self.nodes[name], message_type, ttl=self.timeout)
            for name, content in contents.items()
        }
        self.bytes_sent += sum(map(_size, contents.values()))
        pushed = set(self.grid.push_messages(list(messages.values())))
        # By message, not by sender: Flower signs a dead node's error reply as node 1.
        pending = {
            message.metadata.message_id: name
            for name, message in messages.items()
            if message.metadata.message_id in pushed
        }
        arrived = {}
        deadline, pause = time.monotonic() + self.timeout, _POLL_SECONDS[0]
        while pending:
            expired = time.monotonic() > deadline
            for reply in self.grid.pull_messages(list(pending)):
                if (name := pending.pop(reply.metadata.reply_to_message_id, None)) is not None:
                    arrived[name] = reply
            if expired or not pending:
                break
            time.sleep(pause)
            pause = min(pause * 1.2, _POLL_SECONDS[1])
        return arrived


def _size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())


def _describe_error(message: Message) -> str:
    if message.error.code == REFUSED:
        return f"refused: {printable(message.error.reason or '')[:400].rstrip('.')}"
    return "failed or went away (its own log says why)"
