"""Run throw-away clients with canaries, and guess from their releases which went in."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom

from fedpriv.attacks.audit.canaries import Canaries
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.model import LocalJob
from fedpriv.privacy.randomness import SeededStream, Stream, seeded_generator

_LEAST_NOISE = 0.01  # keeps the likelihoods finite where none is claimed
_REPEATED = 0.9  # correlation between the noise of two releases


@dataclass(frozen=True)
class Readouts:
    shown: Floats  # (release, canary)
    noise: Floats  # (release, spare weight)
    steps: Ints  # in each release


def watch(
    canaries: Canaries,
    included: Bools,
    rounds: int,
    stream_for: Callable[[int, int], Stream],
    trainer: TrainerName,
    resources: Resources,
) -> Readouts:
    """Train the clients and read their releases. `stream_for` takes a client and a round.

    `included` is (client, canary). The guarantee covers every single step, so the first round is
    read after each one: the only way to profit from noise that repeats within a round.
    """
    members, whole = [canaries.members(row) for row in included], canaries.mechanism.steps
    shown, noise, steps = [], [], []
    # Seeded, because the exact sampler would take minutes for so many shares.
    peers = SeededStream("canary peers", *stream_for(-1, 0).uniform(2).astype(str).tolist())
    for number in track(range(rounds), "Canary audit"):
        streams = [stream_for(client, number) for client in range(len(members))]
        for length in [whole] if number else [1] * whole:
            mechanism = replace(canaries.mechanism, steps=length)
            jobs = [
                LocalJob(canaries.model, rows, mechanism, stream)
                for rows, stream in zip(members, streams, strict=True)
            ]
            if canaries.query.is_share:
                updates = [_opened_sum(canaries, job, peers, resources) for job in jobs]
            else:
                query = canaries.query.replace(trainer=trainer)
                updates = query.updates(canaries.table, jobs, resources)
            values, spare = zip(*map(canaries.readout, updates), strict=True)
            shown.append(np.concatenate(values))
            noise.append(np.concatenate(spare))
            steps.append(length)
    return Readouts(np.array(shown), np.array(noise), np.array(steps))


def repeat(
    canaries: Canaries, trials: int, threshold: float, seed: int, resources: Resources
) -> Ints:
    """Open one sum in each trial, on fresh coins. Return the counts that `trials` bounds ε by."""
    coins, counts = seeded_generator(seed, "trial coins"), np.zeros((trials, 4), np.int64)
    stream = SeededStream(seed, "trial noise")
    for trial in track(range(trials), "Repeated trials"):
        included = coins.random(len(canaries.rows)) < 0.5
        job = LocalJob(canaries.model, canaries.members(included), canaries.mechanism, stream)
        shown, _ = canaries.readout(_opened_sum(canaries, job, stream, resources))
        passed = shown > threshold * canaries.step_noise
        sides = (passed & included, included, passed & ~included, ~included)
        counts[trial] = [each.sum() for each in sides]
    return counts


def _opened_sum(canaries: Canaries, job: LocalJob, peers: Stream, resources: Resources) -> Floats:
    """Return what the server and the colluders make of a sum in which only the client has rows.

    Every honest region answers the real query. The colluders take their own shares out.
    """
    query, nothing = canaries.query, canaries.table.take(slice(0))
    total = query.answer(job.model, canaries.table.take(job.members), job.stream, resources)
    assert query.plan.summed and query.plan.colluders
    # Counted here, and not by `plan.honest`, which is part of what is audited.
    for _ in range(query.plan.summed - query.plan.colluders - 1):
        total += query.answer(job.model, nothing, peers, resources)
    return query.mean_of_shares(total, query.plan.rows).astype(np.float32)


def evidence(canaries: Canaries, readouts: Readouts) -> Doubles:
    """For each canary: positive if it seems to be in, and the further from 0 the surer."""
    if len(repeats := _repeats(readouts)):
        # The same noise twice cancels, and whatever is left is a canary.
        rates = readouts.shown.astype(np.float64) / readouts.steps[:, None]
        left = np.abs(rates[repeats] - rates[repeats + 1]).T * readouts.steps[repeats]
        return np.asarray(left.max(axis=1) - 0.25)
    total = np.zeros(readouts.shown.shape[1])
    for shown, steps in zip(readouts.shown, readouts.steps.tolist(), strict=True):
        total += _log_likelihood_ratio(canaries, shown.astype(np.float64), steps)
    return total


def noise_ratio(canaries: Canaries, readouts: Readouts) -> tuple[float, float]:
    """Return the noise's standard deviation over the claimed one, and that figure's standard error.

    It is read from releases as long as the run's own, where there are any.
    """
    longest = int(readouts.steps.max())
    noise = readouts.noise[readouts.steps == longest].astype(np.float64)
    measured = math.sqrt(np.square(noise).mean() / longest)
    return measured / canaries.step_noise, 1 / math.sqrt(2 * noise.size)


def _repeats(readouts: Readouts) -> Ints:
    """Return the releases whose noise the next one repeats."""
    noise = readouts.noise.astype(np.float64)
    lengths = np.linalg.norm(noise, axis=1)
    products = (noise[:-1] * noise[1:]).sum(axis=1)
    return np.flatnonzero(products > _REPEATED * lengths[:-1] * lengths[1:])


def _log_likelihood_ratio(canaries: Canaries, shown: Doubles, steps: int) -> Doubles:
    """Return each canary's ratio. One that is in is used a binomial number of times."""
    uses = np.arange(steps * canaries.rows.shape[1] + 1)
    log_pmf = binom.logpmf(uses, uses[-1], canaries.rate)
    likely = log_pmf > -20
    uses, variance = uses[likely, None], steps * max(canaries.step_noise, _LEAST_NOISE) ** 2
    terms = log_pmf[likely, None] + uses * (shown - uses / 2) / variance
    return np.asarray(logsumexp(terms, axis=0))
