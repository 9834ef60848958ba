"""From settings and public sizes to the recipe that every region follows, in one pass."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import MOST_REGIONS, Architecture, Recipe, RegionInput, RegionPlan
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import MechanismSettings
from fedpriv.datasets import limits
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.region_input import column_name
from fedpriv.datasets.schema import Schema
from fedpriv.jobs import quorum
from fedpriv.jobs.fedavg import training_event
from fedpriv.jobs.tuning import Tuning, asked_in_a_round, weighting
from fedpriv.models.module import sources
from fedpriv.models.module.model import describe
from fedpriv.models.registry import task_for
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.privacy.terms import Preliminary, after

if TYPE_CHECKING:
    from dp_accounting import DpEvent

_DEFAULT_EPSILON = 1.0  # under `distributed`, where no noise is given
_MAX_PARAMETERS = 20_000_000
_MAX_UPDATES = 10_000_000
_NOISE_MULTIPLIER, _SPARSE_SHARE = 2.0, 0.1
_CLIP_NORMS = {"dp_sgd": 1.0, "gaussian": 0.05}
_LARGEST_RATE = 0.3
# How far DP-SGD's noise may carry one weight over a whole training, as a standard deviation.
# On the bundled tables accuracy peaks near this value, from ε = 0.1 to 1.
_NOISE_DRIFT = 0.2
_RATE_FOR_AMOUNTS = 0.15  # a squared error curves more steeply


@dataclass(frozen=True)
class Limit:
    """What the noise is calibrated to."""

    spent: Callable[["DpEvent"], float]  # the fraction of the limit that a whole training takes
    wording: str


def plan_training(
    settings: Settings,
    schema: Schema,
    sizes: Mapping[str, int],
    charged: Sequence[Preliminary] = (),
    real: Sequence[str] = (),
) -> Recipe:
    """Return the recipe for these regions, if their aggregation can protect them.

    Args:
        settings: The run's.
        schema: The public or privately drafted one.
        sizes: Each region's declared or noisy number of training rows.
        charged: What was released beforehand and is paid for out of the ε in `settings`.
        real: The regions that new rows can be of: neither simulated, nor a pool of unnamed ones.
    """
    if schema.cost:
        schema.cost.require_below(settings.mechanism.delta, "mechanism.delta")
    if settings.engine == "ray" and sources.is_object(settings.model.path or ""):
        raise FedprivError(
            "engine=ray trains in other processes, which cannot see a module given in Python.",
            "Name it by its import path in model.path, or use engine=local.",
        )
    sources.permit_chosen(settings.model.path)
    blocks, task = Encoding(schema).blocks, task_for(schema)
    regions = _region_input(settings, schema, sizes, real)
    recipe = make_recipe(
        settings, sizes, blocks, task, schema.rows_per_person, charged, regions=regions
    )
    quorum.check(settings, recipe)
    return recipe


def _region_input(
    settings: Settings, schema: Schema, sizes: Mapping[str, int], real: Sequence[str]
) -> RegionInput | None:
    """Return the regions that the model is to tell apart, if any."""
    asked = settings.model.regions
    if asked is False or not settings.model.is_binned or settings.hides_updates_without_noise:
        return None
    names = tuple(real or sizes) if asked else tuple(real)
    inputs = Encoding(schema).width + len(names) + 1
    fits = inputs <= min(limits.INPUTS.most, limits.ENCODED.most / sum(sizes.values()))
    if fits and 2 <= len(names) <= MOST_REGIONS:
        return RegionInput(column=column_name(schema), names=names)
    if asked:
        raise FedprivError(
            f"model.regions needs 2 to {MOST_REGIONS} regions with public names, and room for an "
            f"input for each. There are {len(names):,}, which make {inputs:,} inputs.",
            "Gather the regions with a schema's `groups`, or leave model.regions out.",
        )
    return None


def make_recipe(
    settings: Settings,
    sizes: Mapping[str, int],
    blocks: Sequence[Block],
    task: Task,
    rows_per_person: int = 1,
    charged: Sequence[Preliminary] = (),
    limit: Limit | None = None,
    regions: RegionInput | None = None,
) -> Recipe:
    """Return the recipe for rows of these features. A `limit` replaces the ε in `settings`."""
    mechanism, rate = settings.mechanism, settings.train.learning_rate
    if target := asked_epsilon(mechanism):
        limit = limit or _epsilon_limit(target, mechanism.delta, charged)
        left = _epsilon_left(target, mechanism.delta, charged)  # the defaults go by this
        settings = settings.replace(mechanism=mechanism.replace(epsilon=left))
    plans, rounds, tuning = (
        region_plans(settings, sizes, rows_per_person),
        settings.train.rounds,
        None,
    )
    if settings.model.is_binned or settings.is_full_batch:
        tuning = Tuning(settings, plans, blocks, task, regions)
        plans, rounds, rate = list(map(tuning.tuned, plans)), tuning.rounds, tuning.learning_rate
    assert rounds is not None  # the settings leave them open only for such a model or mechanism
    architecture = _architecture(settings, blocks, task, tuning)
    asked_when = schedule(settings, len(sizes), rounds)
    if limit:
        from fedpriv.privacy.calibration import calibrated  # its accountant loads slowly

        counts = _rounds_to_plan_for(plans, asked_when)
        plans = calibrated(plans, counts, training_event, limit.spent, limit.wording)
    recipe = Recipe(
        architecture=architecture,
        regions=tuple(plans),
        schedule=asked_when,
        weighting=weighting(settings),
        aggregation=settings.aggregation.name,
        server=tuning.server(architecture.trained) if tuning else None,
        charged=tuple(each for each in charged if isinstance(each, SchemaCost)),
    )
    rate = rate or learning_rate(recipe)
    return recipe.replace(regions=[plan.replace(learning_rate=rate) for plan in plans])


def _architecture(
    settings: Settings, blocks: Sequence[Block], task: Task, tuning: Tuning | None
) -> Architecture:
    inputs, binning = blocks[-1].stop if blocks else 1, tuning.binning if tuning else None
    if binning and binning.regions:
        inputs = binning.columns[-1].stop
    hidden = tuning.hidden if tuning else settings.model.hidden or ()
    architecture = Architecture(
        inputs=inputs, hidden=hidden, classes=task.width, amounts=task.continuous, binning=binning
    )
    if settings.model.path and blocks:  # a plan without features needs no code
        architecture = architecture.replace(module=describe(settings.model.path, blocks, task))
    if (weights := settings.train.class_weights) and (
        task.continuous or len(weights) != task.width
    ):
        has = "holds amounts" if task.continuous else f"has {task.width} classes"
        raise FedprivError(
            f"train.class_weights lists {len(weights)} weights, and the target {has}.",
            "Give one for each class, in the schema's order, or leave it out.",
        )
    if architecture.size > _MAX_PARAMETERS:
        raise FedprivError(
            f"The model would have {architecture.size:,} parameters; "
            f"the limit is {_MAX_PARAMETERS:,}.",
            f"Make {'the module' if architecture.module else 'model.hidden'} smaller.",
        )
    return architecture


def asked_epsilon(mechanism: MechanismSettings) -> float | None:
    """Return the ε that the noise is to be calibrated to, or None if a multiplier sets it."""
    by_default = mechanism.name == "distributed" and not mechanism.multipliers
    return mechanism.epsilon or (_DEFAULT_EPSILON if by_default else None)


def _epsilon_limit(target: float, delta: float, charged: Sequence[Preliminary]) -> Limit:
    from fedpriv.privacy.accounting import epsilon

    return Limit(lambda event: epsilon(after(charged, event), delta) / target, f"ε = {target:g}")


def _epsilon_left(epsilon: float, delta: float, charged: Sequence[Preliminary]) -> float:
    if not charged:
        return epsilon
    from fedpriv.privacy.selection import epsilon_of, mu_of

    left = mu_of(epsilon, delta) ** 2 - sum((cost.mu or 0) ** 2 for cost in charged)
    return max(epsilon_of(math.sqrt(max(left, 1e-12)), delta), epsilon / 100)


def _rounds_to_plan_for(plans: Sequence[RegionPlan], asked: Sequence[Sequence[int]]) -> list[int]:
    """Return each region's rounds, at least 1. Regions that share one noise plan for the most."""
    counts = Counter(position for positions in asked for position in positions)
    least = max(counts.values()) if plans[0].mechanism == "distributed" else 1
    return [max(least, counts[position]) for position in range(len(plans))]


def region_plans(
    settings: Settings, sizes: Mapping[str, int], rows_per_person: int = 1
) -> list[RegionPlan]:
    """Return each region's plan, before calibration and before the learning rate is chosen."""
    train, mechanism, weights = settings.train, settings.mechanism, settings.train.class_weights
    wanted_batch = train.batch_size or batch_size(list(sizes.values()))
    if settings.is_full_batch:
        wanted_batch = max(sizes.values())
    share = mechanism.share or (_SPARSE_SHARE if mechanism.name == "sparse" else 1.0)
    shared = _sharing(settings, len(sizes)) if mechanism.name == "distributed" else {}
    clip_norm = _CLIP_NORMS.get("dp_sgd" if shared else mechanism.name)
    return [
        RegionPlan(
            name=name,
            rows=rows,
            batch_size=min(wanted_batch, rows),
            steps=train.local_steps or train.local_epochs * math.ceil(rows / wanted_batch),
            learning_rate=1.0,
            mechanism=mechanism.name,
            noise_multiplier=noise,
            clip_norm=mechanism.clip_norm or clip_norm,
            share=share,
            rows_per_person=rows_per_person,
            class_weights=weights and tuple(each / max(weights) for each in weights),
            **shared,
        )
        for (name, rows), noise in zip(sizes.items(), _noise(mechanism, len(sizes)), strict=True)
    ]


def _sharing(settings: Settings, regions: int) -> dict[str, Any]:
    """Return a plan's fields for sharing the noise, unless too few regions would share it."""
    summed, colluders = asked_in_a_round(settings, regions), settings.mechanism.colluders or 1
    if summed < (smallest := settings.aggregation.smallest_sum):
        raise FedprivError(
            f"mechanism=distributed shares the noise among at least {smallest} regions "
            f"(aggregation.min_regions), but a round asks only {summed} of {regions}.",
            "Use more regions, or mechanism=dp_sgd, under which each adds all of it.",
        )
    if colluders >= summed:
        raise FedprivError(
            f"mechanism.colluders is {colluders}, so among the {summed} regions of a round "
            "none would be left to add the noise.",
            f"Use 1 to {summed - 1}.",
        )
    return {"summed": summed, "colluders": colluders}


def _noise(mechanism: MechanismSettings, regions: int) -> tuple[float, ...]:
    noise = mechanism.noise_multiplier
    if noise is None:
        noise = _NOISE_MULTIPLIER if mechanism.adds_noise else 0.0
    if not isinstance(noise, tuple):
        return (noise,) * regions
    if len(noise) != regions:
        raise FedprivError(
            f"mechanism.noise_multiplier lists {len(noise)} values for {regions} regions.",
            "Give one value, or one for each region in the order of their names.",
        )
    return noise


def schedule(settings: Settings, regions: int, rounds: int) -> tuple[tuple[int, ...], ...]:
    """Return who is asked when. It is public, so the accounting claims nothing for it."""
    federation, asked = settings.federation, asked_in_a_round(settings, regions)
    if (federation.quorum or 0) > asked:
        raise FedprivError(
            f"federation.quorum is {federation.quorum}, but a round asks only {asked} regions.",
            "Lower the quorum, or raise federation.fraction.",
        )
    if asked * rounds > _MAX_UPDATES:
        raise FedprivError(
            f"{rounds:,} rounds of {asked:,} regions are more than the limit of "
            f"{_MAX_UPDATES:,} updates.",
            "Lower train.rounds or federation.fraction.",
        )
    generator = seeded_generator(settings.seed, "schedule")
    drawn = [tuple(sorted(generator.permutation(regions)[:asked].tolist())) for _ in range(rounds)]
    return (tuple(range(regions)), *drawn[1:]) if settings.model.is_binned else tuple(drawn)


def batch_size(sizes: Sequence[int]) -> int:
    """A power of two: about 16 steps an epoch up to batch 256, and more only beyond 256 steps."""
    typical = statistics.median(sizes)
    wanted = max(min(typical / 16, 256), typical / 256, 8)
    return int(min(2 ** round(math.log2(wanted)), 4096))


def learning_rate(recipe: Recipe) -> float:
    """Return the largest rate at which the noise does not drown the model."""
    variance = 0.0
    for number in range(1, recipe.rounds + 1):
        asked = recipe.asked(number)
        total = sum(map(recipe.weight, asked))
        for plan in asked:
            if plan.mechanism == "dp_sgd" and plan.clip_norm:
                step_noise = plan.noise_multiplier * plan.clip_norm / plan.batch_size
                variance += plan.steps * (step_noise * recipe.weight(plan) / total) ** 2
    drift_at_rate_one = math.sqrt(variance)
    largest = _RATE_FOR_AMOUNTS if recipe.architecture.amounts else _LARGEST_RATE
    if drift_at_rate_one * largest <= _NOISE_DRIFT:
        return largest
    return float(f"{_NOISE_DRIFT / drift_at_rate_one:.2g}")
