"""Ask regions by name, and learn for each either its reply or why there is none."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Generic, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedpriv.core.console import printable
from fedpriv.strategies.messages import REFUSED, BadMessage

Reply = TypeVar("Reply")
Nodes = Mapping[str, int]  # the node that serves each connected region

NOT_CONNECTED = "is not connected"
_POLL_SECONDS = (0.002, 0.5)  # from, to


class RoundFailed(Exception):
    """A round cannot finish. The round loop adds how to go on."""


def require_quorum(number: int, needed: int, valid: int, failures: Mapping[str, str]) -> None:
    if valid < needed:
        raise RoundFailed(
            f"Round {number} has {valid} of the {needed} replies it needs: {listed(failures)}."
        )


def listed(failures: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in failures.items():
        by_reason.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(names)} {reason}" for reason, names in by_reason.items())


@dataclass
class Replies(Generic[Reply]):
    valid: dict[str, Reply] = field(default_factory=dict)  # in the order asked, not of arrival
    failures: dict[str, str] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)  # of the failures, those that declined


@dataclass
class Transport:
    grid: Grid
    nodes: Nodes
    timeout: float
    bytes_sent: int = 0
    bytes_received: int = 0
    refusals: int = 0

    def ask(
        self,
        message_type: str,
        contents: Mapping[str, RecordDict],
        read: Callable[[RecordDict], Reply],
    ) -> Replies[Reply]:
        """Send `contents`, and return the replies as `read` unpacks them."""
        messages = self.address(message_type, contents)
        return self.check(contents, messages, self.exchange(messages.values()), read)

    def address(self, message_type: str, contents: Mapping[str, RecordDict]) -> dict[str, Message]:
        """Return a message for each of the regions that is connected."""
        sent = {name: content for name, content in contents.items() if name in self.nodes}
        self.bytes_sent += sum(map(_size, sent.values()))
        return {
            name: Message(content, self.nodes[name], message_type, ttl=self.timeout)
            for name, content in sent.items()
        }

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        """Return the replies that came in time."""
        # A simulation may have fewer nodes than regions. Each gets one message at a time.
        queues: dict[int, list[Message]] = {}
        for message in messages:
            queues.setdefault(message.metadata.dst_node_id, []).append(message)
        waves = (filter(None, wave) for wave in zip_longest(*queues.values()))
        return [reply for wave in waves for reply in self._wave(list(wave))]

    def check(
        self,
        names: Iterable[str],
        messages: Mapping[str, Message],
        arrived: Iterable[Message],
        read: Callable[[RecordDict], Reply],
    ) -> Replies[Reply]:
        """Sort what `arrived` by region. `read` raises BadMessage on a reply that it rejects."""
        # By message, not by sender: Flower signs a dead node's error reply as node 1.
        by_id = {reply.metadata.reply_to_message_id: reply for reply in arrived}
        replies: Replies[Reply] = Replies()
        for name in names:
            if name not in messages:
                replies.failures[name] = NOT_CONNECTED
            elif (reply := by_id.get(messages[name].metadata.message_id)) is None:
                replies.failures[name] = f"did not reply within {self.timeout:g} s"
            elif reply.has_error():
                replies.failures[name] = _describe_error(reply)
                if reply.error.code == REFUSED:
                    replies.refused.add(name)
                    self.refusals += 1
            else:
                self.bytes_received += _size(reply.content)
                try:
                    replies.valid[name] = read(reply.content)
                except BadMessage as error:
                    replies.failures[name] = f"sent {error}"
        return replies

    def _wave(self, messages: list[Message]) -> list[Message]:
        for message in messages:
            message.metadata.created_at = time.time()  # its time to live starts now
        pending = set(filter(None, self.grid.push_messages(messages)))
        arrived = []
        deadline, pause = time.monotonic() + self.timeout, _POLL_SECONDS[0]
        while pending:
            expired = time.monotonic() > deadline
            for reply in self.grid.pull_messages(list(pending)):
                if reply.metadata.reply_to_message_id in pending:
                    pending.remove(reply.metadata.reply_to_message_id)
                    arrived.append(reply)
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
