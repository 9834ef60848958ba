"""The rule for two labels that a region has swapped.

One relation may really run the other way in one region. A swap turns every relation round, so a
second witness must bear the first one out.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.jobs.check.counts import CLEAR, LIKELY, Counts, Shares, Suspicion, others_agree
from fedpriv.jobs.check.question import Fault

REVERSED = 3.0  # standard errors past no relation at all, which is itself far from the usual one
WEAKEST_CONTRAST = 0.08
_FAINTEST_HINT = 0.3
# Logs of odds: for a swap against a real difference, and for one of two columns against the other.
_CONVINCING, TELLING = 5.0, 2.0


def swaps(counts: Counts, second: Counts | None, names: Sequence[str]) -> Iterator[Suspicion]:
    """Suspect a region in which two labels go with their witnesses the other way round.

    `second` counts the same column with another witness.
    """
    if (witness := counts.witness) is None:
        return
    pairs = list(combinations(counts.cells.codes, 2))
    prior = -math.log(len(pairs))  # any one pair of many is less likely than the only pair
    for first, other in pairs:
        pair = (first, other) if counts.contrast(first, other).usual > 0 else (other, first)
        contrast = counts.contrast(*pair)
        if contrast.usual < WEAKEST_CONTRAST:
            continue
        is_usual = _others_bear_out(contrast) & others_agree(_reversal([contrast]) > LIKELY)
        # How common the labels are can speak against a swap. Regions vary too much in that for it
        # to speak for one, but it helps to tell which of two columns is at fault.
        by_margin, by_second = _log_odds(_margin(counts, pair)), np.zeros(len(names))
        contrasts = [contrast]
        # The witnesses are chosen for the commonest two labels, so others need more behind them.
        if not (is_commonest := (first, other) == counts.cells.codes[:2]):
            is_usual &= by_margin > -TELLING / 2
        if second:
            contrasts.append(again := second.contrast(*pair))
            expected = abs(again.usual) / again.errors
            needed = np.minimum(LIKELY, expected - CLEAR) if is_commonest else LIKELY
            is_usual &= _reversal([again]) > needed
            by_second = _log_odds(again)
        odds = _log_odds(contrast) + by_second + by_margin.clip(-TELLING, 0)
        reversal = _reversal(contrasts) / REVERSED
        strengths = np.minimum(reversal, odds / _CONVINCING)
        # One noisy count seldom convinces. It is worth another if the noise hardly explains it.
        from_usual = (contrast.usual - contrast.values) / contrast.errors / (2 * REVERSED)
        hints = is_usual * np.where(reversal > 0, from_usual, 0)
        for at in np.flatnonzero(hints > _FAINTEST_HINT).tolist():
            fault = Fault(
                region=names[at],
                column=counts.cells.name,
                kind="swapped",
                cells=tuple(counts.cells.labels[cell] for cell in pair),
                share=contrast.values[at],
                usual=contrast.usual,
                other_column=witness.cells.name,
                or_the_other=len(witness.cells.codes) > 1,
            )
            yield Suspicion(fault, strengths[at], hints[at], by_margin[at] + by_second[at] + prior)


def _reversal(contrasts: Sequence[Shares]) -> Doubles:
    """Return by how many standard errors each region's relations run against the usual ones."""
    expected = np.array([each.usual / each.errors for each in contrasts])
    found = np.array([each.values / each.errors for each in contrasts])
    return np.asarray(-(expected * found).sum(axis=0) / (np.linalg.norm(expected, axis=0) + 1e-9))


def _others_bear_out(contrast: Shares) -> Bools:
    """Return for each region whether the mean of the others' contrasts is clearly above 0."""
    weights = 1 / contrast.errors**2
    of_others = weights @ contrast.values - weights * contrast.values
    return np.asarray(of_others > CLEAR * np.sqrt(weights.sum() - weights))


def _margin(counts: Counts, pair: tuple[int, int]) -> Shares:
    """Return how much more of two labels' rows have the first than the second."""
    place = np.arange(counts.cells.axis.size)
    shares = counts.shares(place == pair[0], np.isin(place, pair))
    return Shares(2 * shares.values.clip(0, 1) - 1, 2 * shares.errors)


def _log_odds(figure: Shares) -> Doubles:
    """Return the log of the odds that each region has the opposite of the usual figure."""
    usual = figure.usual
    # How the regions really vary is read on the side where no swap lies.
    spread = figure.quantile(0.8 if usual > 0 else 0.2) - usual
    real_variance = max(spread**2 - float(np.median(figure.errors)) ** 2, (usual / 3) ** 2)
    return -2 * usual * figure.values / (figure.errors**2 + real_variance)
