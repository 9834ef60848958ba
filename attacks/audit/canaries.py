"""Run throw-away clients with canaries, and guess from their releases which went in.

Canaries are made-up records, with a model under which each leaks as much as any record can.
The guarantee covers every record and every model that a server might send, so both are fair.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import binom

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture, BinnedColumn, Binning, RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.dense.network import layers
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import Mechanism, mechanism_for
from fedpriv.privacy.randomness import SeededStream, Stream, seeded_generator
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.updates import TrainingQuery, UpdateQuery

_UNITS, _SLOTS = 32, 128
_SPARE = 8  # inputs that are always 0, so that their weights show the noise alone
_COLUMNS, _RARE_BINS, _SPARE_BINS, _COMMON_BINS = 7, 256, 64, 16
_LEAST_NOISE = 0.01  # keeps the likelihoods finite where none is claimed
_REPEATED = 0.9  # correlation between the noise of two releases


@dataclass(frozen=True)
class Canaries:
    """One throw-away client's material. `readout` turns its update into what each canary shows:
    `offset` without it, 1 more each time that it is used, and the mechanism's noise."""

    query: UpdateQuery
    mechanism: Mechanism
    model: Floats
    table: Rows
    rows: Ints  # (canary, row): the rows of `table` that each canary adds
    always: Ints  # rows that every client has
    places: Ints  # (line, place in the update): a line for each canary, then the spare ones
    gain: Doubles  # for each of a line's places
    offset: float
    rate: float  # at which a step uses a row
    step_noise: float  # the standard deviation that is claimed, in the readout's units

    def members(self, included: Bools) -> Ints:
        return np.concatenate([self.always, self.rows[included].ravel()])

    def readout(self, update: Floats) -> tuple[Floats, Floats]:
        """Return what the canaries show, and the noise alone."""
        values = np.nan_to_num(update[self.places] @ self.gain.astype(np.float32), posinf=1e30)
        return values[: len(self.rows)] + np.float32(self.offset), values[len(self.rows) :]


def canaries_for(plan: RegionPlan, wanted: int) -> Canaries:
    """Return canaries for the plan without its top-k, which comes after the noise."""
    plan = plan.replace(share=1.0)
    return _one_for_each_weight(plan, wanted) if plan.clips_records else _turning(plan)


def _one_for_each_weight(plan: RegionPlan, wanted: int) -> Canaries:
    """For per-example clipping: a canary wakes one hidden unit and fills one input, so that all of
    its gradient, far above the clip norm, falls on a weight of its own."""
    mechanism, clip = mechanism_for(plan), plan.clip_norm or 1.0
    units = min(_UNITS, math.ceil(wanted / _SLOTS))
    architecture = Architecture(inputs=_SLOTS + _SPARE + units, hidden=(units,), classes=2)
    filled, waking = 100.0, 1.0
    # So far from its threshold that neither noise nor other canaries switch a unit in a round.
    drift = mechanism.step_size * clip * plan.steps * (1 + plan.noise_multiplier)
    margin = 10 * filled * max(drift * plan.rows_per_person, 1e-3)
    model = torch.zeros(architecture.size)
    (first, first_bias), (second, _) = layers(architecture, model)
    first[:, -units:] = torch.eye(units) * 2 * margin / waking
    first_bias[:] = -margin
    second[0] = max(margin, clip, 10.0)  # class 0 is then certain, and every canary is of class 1
    unit, slot = np.divmod(np.arange(units * _SLOTS), _SLOTS)
    x = np.zeros((len(unit), architecture.inputs), np.float32)
    x[np.arange(len(x)), slot], x[np.arange(len(x)), _SLOTS + _SPARE + unit] = filled, waking
    weights = np.arange(units * architecture.inputs).reshape(units, -1)
    return Canaries(
        TrainingQuery(architecture=architecture, plan=plan),
        mechanism,
        model.numpy(),
        Rows(x, np.ones(len(x), np.int64), np.arange(len(x))),
        rows=np.tile(np.arange(len(x))[:, None], plan.rows_per_person),
        always=np.zeros(0, np.int64),
        places=np.append(weights[:, :_SLOTS], weights[:, _SLOTS : _SLOTS + _SPARE])[:, None],
        gain=np.array([-1 / (mechanism.step_size * clip)]),
        offset=0.0,
        rate=plan.batch_size / plan.rows,
        step_noise=plan.noise_multiplier,
    )


def _turning(plan: RegionPlan) -> Canaries:
    """For clipping the finished update: each client has one canary, which turns its update around.

    One step on both rows does that, and the number of steps does not enter the guarantee.
    """
    mechanism, clip = replace(mechanism_for(plan), steps=1, batch_size=2), plan.clip_norm or 1.0
    # The hidden unit is barely on, so nearly all of a gradient falls on its first weight.
    architecture = Architecture(inputs=1 + _SPARE, hidden=(1,), classes=2)
    model = torch.zeros(architecture.size)
    (_, first_bias), (second, _) = layers(architecture, model)
    first_bias[0], second[0] = 1e-3, 1.0
    x = np.zeros((2, architecture.inputs), np.float32)
    x[:, 0] = np.array([1, 2]) * 1e3 * max(1.0, clip / mechanism.step_size)
    return Canaries(
        TrainingQuery(architecture=architecture, plan=plan),
        mechanism,
        model.numpy(),
        Rows(x, np.array([1, 0]), np.arange(2)),
        rows=np.array([[1]]),
        always=np.array([0]),
        places=np.arange(architecture.inputs)[:, None],
        gain=np.array([1 / (2 * clip)]),
        offset=0.5,
        rate=1.0,
        step_noise=plan.noise_multiplier / 2,
    )


def binned_canaries(plan: RegionPlan, hidden: bool) -> list[Canaries]:
    """Return canaries for the counting round and for the others, which are the same records.

    A canary has a bin to itself in every column. The counts call that bin empty, which makes its
    gradient long. With a hidden layer, nearly all of that gradient passes through it.
    """
    own = _RARE_BINS + _SPARE_BINS
    width, clip = own + _COMMON_BINS, plan.clip_norm or 1.0
    columns = tuple(BinnedColumn(start=at * width, bins=width) for at in range(_COLUMNS))
    binning = Binning(columns=columns, target_bins=2, softness=1e-3, roughness=1, count_noise=0)
    shape = Architecture(inputs=binning.bins, hidden=(1,) * hidden, classes=2, binning=binning)
    model, positions = np.zeros(shape.size, np.float32), np.arange(shape.size, dtype=np.float32)
    counts = slice(shape.trained, shape.size)
    model[counts][: binning.bins].reshape(_COLUMNS, width)[:, own:] = 1 / _COMMON_BINS
    bins = np.arange(own)[:, None] + width * np.arange(_COLUMNS)
    (_, wide_bias), *deep = layers(shape, model)
    if deep:  # the unit is always on, and speaks for class 0
        (_, unit_bias), (head, _) = deep
        unit_bias[0], head[0] = 1e4, 1e8
    wide_bias[0] = 1e4  # class 0 is then certain, and every canary is of class 1
    weights = layers(shape, positions)[hidden][0].astype(np.int64)
    signs = np.repeat([1.0, -1.0][: len(weights)], _COLUMNS)
    x = np.zeros((_RARE_BINS, binning.bins), np.float32)
    np.put_along_axis(x, bins[:_RARE_BINS], 1, axis=1)
    table = Rows(x, np.ones(len(x), np.int64), np.arange(len(x)))
    rows = np.tile(np.arange(len(x))[:, None], plan.rows_per_person)
    training = Canaries(
        TrainingQuery(architecture=shape, plan=plan),
        mechanism_for(plan),
        model,
        table,
        rows,
        always=np.zeros(0, np.int64),
        places=np.hstack([each[bins] for each in weights]),
        gain=-signs / (math.sqrt(len(signs)) * mechanism_for(plan).step_size * clip),
        offset=0.0,
        rate=plan.batch_size / plan.rows,
        step_noise=plan.noise_multiplier,
    )
    first = CountsQuery.before(shape, plan)
    counting = replace(
        training,
        query=first,
        mechanism=first.mechanism,
        rate=1.0,
        model=np.zeros_like(model),
        places=counts.start + bins,
        gain=np.full(_COLUMNS, plan.rows / _COLUMNS),
        step_noise=first.plan.noise_multiplier * math.sqrt((_COLUMNS + 1) / _COLUMNS),
    )
    return [counting, training]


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
