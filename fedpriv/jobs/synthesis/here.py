"""Playing a job's rounds in this process, without a study, messages or masks."""

from collections.abc import Mapping

import numpy as np

from fedpriv.core.rows import Columns
from fedpriv.jobs.job import Job
from fedpriv.privacy.randomness import Stream
from fedpriv.queries.query import NODE_RESOURCES
from fedpriv.store.rounds import SavedRound


def play(job: Job, regions: Mapping[str, Columns], stream: Stream) -> list[SavedRound]:
    """Answer every round from the regions' rows, with noise from `stream`. Return the rounds."""
    rounds: list[SavedRound] = []
    while asked := job.next_round():
        answers = [
            query.answer(asked.model, regions[name], stream, NODE_RESOURCES)  # type: ignore[arg-type]
            for name, query in asked.queries.items()
        ]
        query, count = next(iter(asked.queries.values())), len(answers)
        total = np.sum(answers, axis=0)
        mean = query.mean_of_shares(total, count) if query.is_share else total / count
        weights = dict.fromkeys(asked.queries, 1 / count)
        rounds.append(
            SavedRound(len(rounds) + 1, weights=weights, mean=mean, queries=asked.queries)
        )
        job.take(rounds[-1])
    return rounds
