"""From settings and public sizes to the recipe that every region follows, with its defaults."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import MechanismSettings
from fedpriv.models.task import Task
from fedpriv.privacy.randomness import seeded_generator

_MAX_PARAMETERS = 20_000_000
_MAX_UPDATES = 10_000_000
_NOISE_MULTIPLIER, _SPARSE_SHARE = 2.0, 0.1
_CLIP_NORMS = {"dp_sgd": 1.0, "gaussian": 0.05}
_LARGEST_RATE = 0.3
# How far DP-SGD's noise may carry one weight over a whole training, as a standard deviation.
# On the bundled tables accuracy peaks near this value, from ε = 0.1 to 1.
_NOISE_DRIFT = 0.2


def make_recipe(
    settings: Settings, sizes: Mapping[str, int], inputs: int, task: Task, rows_per_person: int = 1
) -> Recipe:
    """Return the recipe for rows of `inputs` values. `sizes` holds each region's declared rows."""
    architecture = Architecture(inputs=inputs, hidden=settings.model.hidden, classes=task.width)
    if architecture.size > _MAX_PARAMETERS:
        raise FedprivError(
            f"The model would have {architecture.size:,} parameters; "
            f"the limit is {_MAX_PARAMETERS:,}.",
            "Make model.hidden smaller.",
        )
    asked_when = schedule(settings, len(sizes))
    rounds_asked = Counter(position for asked in asked_when for position in asked)
    plans = region_plans(settings, sizes, rows_per_person)
    if (target := settings.mechanism.epsilon) is not None:
        from fedpriv.privacy.accounting import noise_for_epsilon, track_regions

        for position, plan in enumerate(track_regions(plans, "Calibrating the noise")):
            rounds, delta = max(1, rounds_asked[position]), settings.mechanism.delta
            # Without the name, regions of one size share the search.
            noise = noise_for_epsilon(plan.replace(name=""), rounds, target, delta)
            plans[position] = plan.replace(noise_multiplier=noise)
    recipe = Recipe(
        architecture=architecture,
        regions=tuple(plans),
        schedule=asked_when,
        weighting=settings.federation.weighting,
        aggregation=settings.aggregation.name,
    )
    rate = settings.train.learning_rate or learning_rate(recipe)
    return recipe.replace(regions=[plan.replace(learning_rate=rate) for plan in plans])


def region_plans(
    settings: Settings, sizes: Mapping[str, int], rows_per_person: int = 1
) -> list[RegionPlan]:
    """Return each region's plan, before calibration and before the learning rate is chosen."""
    train, mechanism = settings.train, settings.mechanism
    wanted_batch = train.batch_size or batch_size(list(sizes.values()))
    share = mechanism.share or (_SPARSE_SHARE if mechanism.name == "sparse" else 1.0)
    return [
        RegionPlan(
            name=name,
            rows=rows,
            batch_size=min(wanted_batch, rows),
            steps=train.local_steps or train.local_epochs * math.ceil(rows / wanted_batch),
            learning_rate=1.0,
            mechanism=mechanism.name,
            noise_multiplier=noise,
            clip_norm=mechanism.clip_norm or _CLIP_NORMS.get(mechanism.name),
            share=share,
            rows_per_person=rows_per_person,
        )
        for (name, rows), noise in zip(sizes.items(), _noise(mechanism, len(sizes)), strict=True)
    ]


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


def schedule(settings: Settings, regions: int) -> tuple[tuple[int, ...], ...]:
    """Return who is asked when. It is public, so the accounting claims nothing for it."""
    federation = settings.federation
    asked = max(1, round(federation.fraction * regions))
    if (federation.quorum or 0) > asked:
        raise FedprivError(
            f"federation.quorum is {federation.quorum}, but a round asks only {asked} regions.",
            "Lower the quorum, or raise federation.fraction.",
        )
    if asked * settings.train.rounds > _MAX_UPDATES:
        raise FedprivError(
            f"{settings.train.rounds:,} rounds of {asked:,} regions are more than the limit of "
            f"{_MAX_UPDATES:,} updates.",
            "Lower train.rounds or federation.fraction.",
        )
    generator = seeded_generator(settings.seed, "schedule")
    return tuple(
        tuple(sorted(generator.permutation(regions)[:asked].tolist()))
        for _ in range(settings.train.rounds)
    )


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
    if drift_at_rate_one * _LARGEST_RATE <= _NOISE_DRIFT:
        return _LARGEST_RATE
    return float(f"{_NOISE_DRIFT / drift_at_rate_one:.2g}")
