"""Audit a kind of query: ask the real client about two tables, and guess which one it holds.

If a query's μ is as stated, tables that differ by k people can be told apart in at most Φ(kμ / 2)
of all trials: Dong, Roth and Su, "Gaussian Differential Privacy", on groups. So the guesses that
are right prove a least μ, whatever the noise's shape. With the right k, a few thousand trials do
that for a μ however small.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import ndtri
from scipy.stats import binomtest

from fedpriv.app.audited import AuditedSum, node_rows
from fedpriv.attacks.study.pairs import REGION, Pair, WorstCase
from fedpriv.attacks.study.result import QueryAudit
from fedpriv.core.arrays import Doubles
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.region_input import with_region_inputs
from fedpriv.privacy.accounting import gaussian_mu
from fedpriv.privacy.randomness import SeededStream
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.model import ModelQuery
from fedpriv.queries.query import NODE_RESOURCES

TRIALS, CONFIDENCE = 3000, 0.999
# Answers that lie so many standard deviations apart give the tightest bound for their trials.
_DISTANCE = 3.0
_LARGEST_MU = 1.0  # above it, rounding an answer to whole numbers would rival the noise
_SMALLEST_MU, _MOST_ROWS_PER_PERSON = 0.01, 24  # past these, the tables would grow too long
_SUMMED, _COLLUDERS = 3, 1  # the smallest sum in which several regions make up the noise
_REHEARSALS, _NOISE_IN_A_REHEARSAL = 20, 0.1


def audit(
    case: WorstCase, mu: float, rows_per_person: int = 1, shared: bool = False, trials: int = TRIALS
) -> QueryAudit:
    """Return the least μ of the case's query, when its noise is sized for `mu`.

    A false alarm would stop a release. So an audit that refutes the stated μ is done again, and
    the lower result counts.
    """
    sharing = {"summed": _SUMMED, "colluders": _COLLUDERS} if shared else {}
    rows = min(rows_per_person, _MOST_ROWS_PER_PERSON)
    multiplier = rows / min(max(mu, _SMALLEST_MU), _LARGEST_MU)
    noise = GaussianNoise(noise_multiplier=multiplier, rows_per_person=rows, **sharing)
    first = _play(case, noise, trials)
    if not first.refuted:
        return first
    return min(first, _play(case, noise, trials), key=lambda found: found.proven_mu)


def _play(case: WorstCase, noise: GaussianNoise, trials: int) -> QueryAudit:
    pair = case.pair(noise)
    stated = gaussian_mu(pair.query.event())
    people = max(1, round(_DISTANCE / stated))
    without, within = (node_rows(pair.table(n), pair.schema, REGION) for n in (0, people))
    faint = noise.replace(noise_multiplier=_NOISE_IN_A_REHEARSAL * noise.noise_multiplier)
    direction, middle = _best_test(case.pair(faint), without, within)
    right, each_side = 0, trials // 2
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as folder:
        sums = [
            AuditedSum(pair.query, pair.model, pair.schema, rows, without, Path(folder))
            for rows in (without, within)
        ]
        for _ in track(range(each_side), f"Auditing {case.name.lower()}"):
            lower, higher = (float(direction @ each.open()) for each in sums)
            right += (lower <= middle) + (higher > middle)
    interval = binomtest(right, 2 * each_side, alternative="greater").proportion_ci(CONFIDENCE)
    return QueryAudit(
        name=case.name,
        shared=noise.summed is not None,
        stated_mu=stated,
        proven_mu=max(0.0, 2 * float(ndtri(interval.low)) / people),
        confidence=CONFIDENCE,
        people=people,
        trials=2 * each_side,
        right=right,
    )


def _best_test(pair: Pair, without: RegionRows, within: RegionRows) -> tuple[Doubles, float]:
    """Return the direction in which the people move the sum, and the halfway point along it.

    The auditor works both out before the trials, from answers with little noise.
    """
    base = usual_answer(pair, without)
    moved = usual_answer(pair, within) - base
    peers = (pair.query.terms.honest - 1) * usual_answer(pair, replace(without, name="a peer"))
    return moved, float(moved @ (base + peers + moved / 2))


def usual_answer(pair: Pair, rows: RegionRows) -> Doubles:
    """Return the mean of some answers, whose noise is seeded."""
    query = pair.query
    streams = (SeededStream("rehearsal", number) for number in range(_REHEARSALS))
    if isinstance(query, ModelQuery):
        rows = with_region_inputs(rows, query.architecture.regions)
    part = getattr(rows, query.part)
    answers = [query.answer(pair.model, part, stream, NODE_RESOURCES) for stream in streams]
    return np.asarray(np.mean(answers, axis=0, dtype=np.float64))
