"""The server's half of secure aggregation.

Keys and shares do not depend on the model, so the next round's travel with this round's last two
steps. A round then takes two exchanges, and four only when its regions are not those of the last.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flwr.app import MessageType, RecordDict

from fedpriv.core.stored.rounds import SavedRound
from fedpriv.core.view import Words
from fedpriv.strategies.aggregation.base import RoundTask, asked_weights
from fedpriv.strategies.aggregation.secure import recovery
from fedpriv.strategies.aggregation.secure import recovery as journal
from fedpriv.strategies.aggregation.secure.steps import (
    KEYS_ACTION,
    Answers,
    MaskStep,
    PublicKeys,
    Revealed,
    Session,
    ShareStep,
    Steps,
    UnmaskStep,
)
from fedpriv.strategies.messages import BadMessage, read_vector, require_keys, vector_record
from fedpriv.strategies.quorum import listed, quorum, stopped
from fedpriv.strategies.transport import Replies

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Advertised:
    session: Session
    keys: dict[str, PublicKeys]

    def step(self) -> ShareStep:
        return ShareStep(round=self.session.round, session=self.session.id, public=self.keys)


@dataclass(frozen=True)
class _Shared:
    advertised: _Advertised
    boxes: dict[str, dict[str, bytes]]  # by sender, then by receiver
    failures: dict[str, str]


class SecureRounds:
    """Runs a round with each call, and keeps what that round prepared for the next."""

    def __init__(self) -> None:
        self._prepared: _Shared | None = None

    def __call__(self, task: RoundTask) -> SavedRound:
        upcoming = None
        if collected := journal.load(task.run, task.number):
            task.courier.bytes_sent += collected.notes.bytes_sent
            task.courier.bytes_received += collected.notes.bytes_received
        else:
            collected, upcoming = _collect(task, _reuse(task, self._prepared) or _prepare(task))
            journal.save(task.run, collected)
        revealed, self._prepared = _unmask(task, collected, upcoming)
        request = task.request(next(iter(collected.masked)))
        stripped = recovery.strip(collected, revealed, task.model, request)
        if (mean := recovery.weighted_mean(stripped, task.weights)) is None:
            journal.discard(task.run)  # the same survivors may try again
            raise stopped(
                task.run,
                f"The masks of round {task.number} do not cancel: "
                "a region sent a wrong masked update or a wrong share.",
            )
        model = (task.model + mean).astype(np.float32)
        failures = collected.notes.failures
        return SavedRound(task.number, model, {}, task.shares(stripped), failures, masked=stripped)


def _session(task: RoundTask, number: int) -> Session:
    weights = asked_weights(task.run, number)
    return Session(
        run_id=task.run.manifest.id,
        round=number,
        attempt=secrets.token_hex(16),
        weights=weights,
        threshold=quorum(task.run.settings, len(weights)),
    )


def _reuse(task: RoundTask, prepared: _Shared | None) -> _Shared | None:
    """Unless that would leave out a region that is connected now."""
    if prepared is None:
        return None
    absent = [name for name in task.weights if name not in prepared.boxes]
    if any(name in task.courier.nodes for name in absent):
        return None
    return _Shared(prepared.advertised, prepared.boxes, dict.fromkeys(absent, "is not connected"))


def _prepare(task: RoundTask) -> _Shared:
    session = _session(task, task.number)
    keys = _query(task, dict.fromkeys(session.weights, Steps(advertise=session)), _keys)
    task.require_quorum(len(keys.valid), keys.failures)
    advertised = _Advertised(session, keys.valid)
    steps = dict.fromkeys(keys.valid, Steps(share=advertised.step()))
    boxes = _query(task, steps, lambda answers: _boxes(answers, advertised))
    failures = keys.failures | boxes.failures
    task.require_quorum(len(boxes.valid), failures)
    return _Shared(advertised, boxes.valid, failures)


def _collect(task: RoundTask, shared: _Shared) -> tuple[journal.Collected, _Advertised | None]:
    """The masked updates, and the keys for the next round if it asks the same regions."""
    session, schedule = shared.advertised.session, task.run.recipe.schedule
    same = schedule[task.number : task.number + 1] == (schedule[task.number - 1],)
    following = _session(task, task.number + 1) if same else None

    def read(content: RecordDict) -> tuple[Words, PublicKeys | None]:
        require_keys(content, "answers", "update")
        keys = _keys(Answers.read(content, "answers")) if following else None
        return read_vector(content, "update", task.size, np.uint64), keys

    model, session_id, contents = vector_record(task.model), session.id, {}
    for name in shared.boxes:
        boxes = {sender: sent[name] for sender, sent in shared.boxes.items() if sender != name}
        step = MaskStep(round=session.round, session=session_id, boxes=boxes)
        contents[name] = _content(task, name, Steps(mask=step, advertise=following))
        contents[name]["model"] = model
    task.note_request(contents)
    replies = task.courier.ask(MessageType.TRAIN, contents, read)
    failures = shared.failures | replies.failures
    task.require_quorum(len(replies.valid), failures)
    notes = journal.Notes(
        session=session,
        mask_keys={name: shared.advertised.keys[name].mask for name in shared.boxes},
        failures=failures,
        bytes_sent=task.courier.bytes_sent,
        bytes_received=task.courier.bytes_received,
    )
    masked = {name: words for name, (words, _) in replies.valid.items()}
    next_keys = {name: keys for name, (_, keys) in replies.valid.items() if keys}
    upcoming = _Advertised(following, next_keys) if following else None
    return journal.Collected(notes, masked), upcoming


def _unmask(
    task: RoundTask, collected: journal.Collected, upcoming: _Advertised | None
) -> tuple[dict[str, Revealed], _Shared | None]:
    session, survivors = collected.notes.session, collected.masked.keys()
    expected = (set(survivors), collected.notes.mask_keys.keys() - survivors)

    def read(answers: Answers) -> tuple[Revealed, dict[str, bytes]]:
        shares = answers.revealed
        if shares is None or (set(shares.seeds), set(shares.mask_keys)) != expected:
            raise BadMessage("other shares than it was asked for")
        return shares, _boxes(answers, upcoming) if upcoming else {}

    steps = Steps(
        unmask=UnmaskStep(round=session.round, session=session.id, survivors=tuple(survivors)),
        share=upcoming.step() if upcoming else None,
    )
    replies = _query(task, dict.fromkeys(survivors, steps), read)
    if len(replies.valid) < session.threshold:
        if len(survivors) - len(replies.refused) < session.threshold:
            journal.discard(task.run)  # no return of an absent region could finish this attempt
        raise stopped(
            task.run,
            f"Round {task.number} has {len(replies.valid)} of the {session.threshold} replies it "
            f"needs to unmask its sum: {listed(replies.failures)}. A round keeps the regions that "
            "it was first unmasked for, and no other can take their place.",
        )
    boxes = {name: sent for name, (_, sent) in replies.valid.items()}
    revealed = {name: shares for name, (shares, _) in replies.valid.items()}
    return revealed, _Shared(upcoming, boxes, {}) if upcoming else None


def _keys(answers: Answers) -> PublicKeys:
    if answers.public is None:
        raise BadMessage("no keys")
    return answers.public


def _boxes(answers: Answers, advertised: _Advertised) -> dict[str, bytes]:
    if answers.boxes is None or answers.boxes.keys() != advertised.keys.keys():
        raise BadMessage("shares for other regions than this round's")
    return answers.boxes


def _query(
    task: RoundTask, steps: Mapping[str, Steps], read: Callable[[Answers], Value]
) -> Replies[Value]:
    def read_answers(content: RecordDict) -> Value:
        require_keys(content, "answers")
        return read(Answers.read(content, "answers"))

    contents = {name: _content(task, name, each) for name, each in steps.items()}
    return task.courier.ask(f"{MessageType.QUERY}.{KEYS_ACTION}", contents, read_answers)


def _content(task: RoundTask, name: str, steps: Steps) -> RecordDict:
    return RecordDict({"request": task.request(name).record(), "steps": steps.record()})
