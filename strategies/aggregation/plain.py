"""aggregation=plain: the server sees every answer."""

from typing import Any

from flwr.app import RecordDict
from numpy.typing import NDArray

from fedpriv.jobs.federations import weighted_mean
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.messages import (
    Request,
    read_update,
    read_vector,
    require_keys,
    update_record,
)
from fedpriv.strategies.region import Region
from fedpriv.strategies.transport import Replies


class PlainAggregator(Aggregator[NDArray[Any]]):
    @staticmethod
    def answer(region: Region, request: Request, content: RecordDict) -> RecordDict:
        answer = region.release(request, read_vector(content, "model", request.query.model_size))
        return RecordDict({"update": update_record(answer, request.query.is_sparse)})

    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        return {name: task.content(name) for name in task.requests}

    def read(self, task: RoundTask, content: RecordDict) -> NDArray[Any]:
        require_keys(content, "update")
        return read_update(content, task.query.size, task.query.dtype)

    def aggregate(self, task: RoundTask, replies: Replies[NDArray[Any]]) -> Aggregate:
        answers = replies.valid
        task.require_quorum(len(answers), replies.failures)
        mean = weighted_mean(answers.values(), [task.weights[name] for name in answers])
        return Aggregate(mean, task.shares(answers), replies.failures, answers)
