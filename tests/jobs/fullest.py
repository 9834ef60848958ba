"""A query and a job that the source knows nothing of. They need no model and no target."""

import numpy as np

from fedpriv.jobs.job import Job, Round
from fedpriv.queries.query import GaussianSum, register


@register
class Quarters(GaussianSum):
    """The rows in each quarter of a range of the first input, which runs from -1 to 1."""

    kind: str = "quarters"
    low: float
    high: float

    @property
    def size(self):
        return 4

    def exact(self, model, rows):
        return np.histogram(rows.x[:, 0], 4, (self.low, self.high))[0]


class Fullest(Job):
    """Finds the fullest quarter of the range, and then the fullest quarter of that."""

    def __init__(self, regions, noise):
        self.regions, self.noise = regions, noise
        self.low, self.high, self.counts = -1.0, 1.0, []

    def next_round(self):
        query = Quarters(noise=self.noise, low=self.low, high=self.high)
        return Round(dict.fromkeys(self.regions, query)) if len(self.counts) < 2 else None

    def take(self, finished):
        self.counts.append(finished.total)
        edges, fullest = np.linspace(self.low, self.high, 5), finished.total.argmax()
        self.low, self.high = edges[fullest : fullest + 2].tolist()

    def result(self):
        return self.low, self.high
