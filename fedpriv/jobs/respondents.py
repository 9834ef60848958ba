"""Who answers a study's question, and the noise that each of them adds."""

import math
from dataclasses import dataclass

from fedpriv.core.errors import FedprivError
from fedpriv.privacy.terms import GaussianNoise


@dataclass(frozen=True)
class Respondents:
    """Who answers, and how their regions are shown."""

    asked: tuple[str, ...]  # the nodes
    colluders: int | None  # that shared noise allows for; None if each adds all the noise
    shown: tuple[str, ...]  # the public names of regions, for a question by region
    has_others: bool = False  # whether the rows of any other region have a cell, "(other)"

    def noise(self, mu: float, rows_per_person: int, regions: int) -> GaussianNoise:
        """Return the noise of a round that costs a person this μ, if so many regions answer."""
        if not mu > 0:
            raise FedprivError("A question needs some of the budget.", "Give an ε above 0.")
        colluders = self.colluders or None
        if colluders and regions <= colluders:
            raise FedprivError(
                f"Noise that is shared with {colluders} colluding needs more regions than that.",
                "Let each region add its own noise.",
            )
        return GaussianNoise(
            noise_multiplier=rows_per_person / mu,
            rows_per_person=rows_per_person,
            summed=regions if colluders else None,
            colluders=colluders,
        )

    def stddev(self, mu: float, rows_per_person: int, regions: int) -> float:
        """Return the noise on a value of that round's sum, over the most that one row adds."""
        noise = self.noise(mu, rows_per_person, regions)
        return noise.noise_multiplier * math.sqrt(regions / noise.honest)
