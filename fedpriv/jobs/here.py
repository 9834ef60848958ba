"""Playing a job's rounds in this process, without a study, a log, messages or masks."""

from collections.abc import Mapping

import numpy as np

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.rows import Columns
from fedpriv.jobs.job import Job
from fedpriv.privacy.randomness import Stream
from fedpriv.queries.query import NODE_RESOURCES, GaussianSum
from fedpriv.store.rounds import SavedRound


def play(job: Job, regions: Mapping[str, Columns], noise: Stream | None) -> list[SavedRound]:
    """Answer every round from the regions' rows, with `noise` or with none. Return the rounds."""
    rounds: list[SavedRound] = []
    while asked := job.next_round():
        model, answers = asked.model, list[Ints | Doubles]()
        for name, query in asked.queries.items():
            assert isinstance(query, GaussianSum) and isinstance(model, np.ndarray)
            if noise:
                answers.append(query.answer(model, regions[name], noise, NODE_RESOURCES))
            else:
                answers.append(query.exact(model, regions[name]))
        total, count = np.sum(answers, axis=0), len(answers)
        mean = query.mean_of_shares(total, count) if noise and query.is_share else total / count
        weights = dict.fromkeys(asked.queries, 1 / count)
        rounds.append(
            SavedRound(len(rounds) + 1, weights=weights, mean=mean, queries=asked.queries)
        )
        job.take(rounds[-1])
    return rounds
