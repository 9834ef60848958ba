"""aggregation=plain: the server sees every update."""

from flwr.app import MessageType, RecordDict

from fedpriv.core.arrays import Floats
from fedpriv.core.stored.rounds import SavedRound
from fedpriv.strategies.aggregation.base import RoundTask
from fedpriv.strategies.messages import read_update, require_keys, vector_record
from fedpriv.strategies.rounds import apply_mean


def plain_round(task: RoundTask) -> SavedRound:
    def read(content: RecordDict) -> Floats:
        require_keys(content, "update")
        return read_update(content, task.size)

    weights, shared = task.weights, vector_record(task.model)
    contents = {
        name: RecordDict({"request": task.request(name).record(), "model": shared})
        for name in weights
    }
    task.note_request(contents)
    replies = task.courier.ask(MessageType.TRAIN, contents, read)
    updates = replies.valid
    task.require_quorum(len(updates), replies.failures)
    model = apply_mean(task.model, list(updates.values()), [weights[name] for name in updates])
    return SavedRound(task.number, model, updates, task.shares(updates), replies.failures)
