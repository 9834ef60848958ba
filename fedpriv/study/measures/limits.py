"""What is proven of some of a study's answers together."""

from collections.abc import Sequence

from dp_accounting import GaussianDpEvent

from fedpriv.privacy.selection import epsilon_of
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.study.measures.replay import Published, total_mu


def epsilon_and_tradeoff(questions: Sequence[Published], delta: float) -> tuple[float, Tradeoff]:
    mu = total_mu(questions)
    return epsilon_of(mu, delta), Tradeoff.worst([GaussianDpEvent(1 / mu)], delta)
