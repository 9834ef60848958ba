"""From settings and public sizes to the recipe that every region follows."""

import math
from collections import Counter
from collections.abc import Mapping

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import MechanismSettings
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.training import defaults

_MAX_PARAMETERS = 20_000_000
_MAX_UPDATES = 10_000_000


def make_recipe(
    settings: Settings,
    sizes: Mapping[str, int],
    inputs: int,
    classes: int,
    rows_per_person: int = 1,
) -> Recipe:
    """`sizes` holds each region's declared number of training rows."""
    architecture = Architecture(inputs=inputs, hidden=settings.model.hidden, classes=classes)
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
        from fedpriv.privacy.accounting import track_regions
        from fedpriv.privacy.calibration import noise_for_epsilon

        for position, plan in enumerate(track_regions(plans, "Calibrating the noise")):
            rounds = max(1, rounds_asked[position])
            # Without the name, regions of one size share the search.
            noise = noise_for_epsilon(
                plan.replace(name=""), rounds, target, settings.mechanism.delta
            )
            plans[position] = plan.replace(noise_multiplier=noise)
    recipe = Recipe(
        architecture=architecture,
        regions=tuple(plans),
        schedule=asked_when,
        weighting=settings.federation.weighting,
        aggregation=settings.aggregation.name,
    )
    rate = settings.train.learning_rate or defaults.learning_rate(recipe)
    return recipe.replace(regions=[plan.replace(learning_rate=rate) for plan in plans])


def region_plans(
    settings: Settings, sizes: Mapping[str, int], rows_per_person: int = 1
) -> list[RegionPlan]:
    """Each region's plan, before calibration and before the learning rate is chosen."""
    train, mechanism = settings.train, settings.mechanism
    wanted_batch = train.batch_size or defaults.batch_size(list(sizes.values()))
    share = mechanism.share or (defaults.SPARSE_SHARE if mechanism.name == "sparse" else 1.0)
    return [
        RegionPlan(
            name=name,
            rows=rows,
            batch_size=min(wanted_batch, rows),
            steps=train.local_steps or train.local_epochs * math.ceil(rows / wanted_batch),
            learning_rate=1.0,
            mechanism=mechanism.name,
            noise_multiplier=noise,
            clip_norm=mechanism.clip_norm or defaults.clip_norm(mechanism.name),
            share=share,
            rows_per_person=rows_per_person,
        )
        for (name, rows), noise in zip(sizes.items(), _noise(mechanism, len(sizes)), strict=True)
    ]


def _noise(mechanism: MechanismSettings, regions: int) -> tuple[float, ...]:
    noise = mechanism.noise_multiplier
    if noise is None:
        noise = defaults.NOISE_MULTIPLIER if mechanism.adds_noise else 0.0
    if not isinstance(noise, tuple):
        return (noise,) * regions
    if len(noise) != regions:
        raise FedprivError(
            f"mechanism.noise_multiplier lists {len(noise)} values for {regions} regions.",
            "Give one value, or one for each region in the order of their names.",
        )
    return noise


def schedule(settings: Settings, regions: int) -> tuple[tuple[int, ...], ...]:
    """Who is asked when. It is public, so the accounting claims nothing for it."""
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
