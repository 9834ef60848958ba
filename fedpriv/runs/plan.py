"""From public sizes and a tolerated risk to each region's noise, and back. It reads no data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from functools import partial

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.core.settings.overrides import repeat_command
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.schema_file import read_schema
from fedpriv.jobs.fedavg import training_event
from fedpriv.jobs.planning import Limit, make_recipe
from fedpriv.models.tasks.classification import Classification
from fedpriv.privacy.accounting import guarantee, track_regions
from fedpriv.privacy.risk import Risk, chance, overspend, proven_risk, worst_risk
from fedpriv.privacy.tolerance import Tolerance

FORMAT = 1


@dataclass(frozen=True)
class PlannedRegion:
    plan: RegionPlan
    rounds: int  # in which it is asked
    risk: Risk
    epsilon_without_aggregation: float | None  # where it has only a share of the noise


@dataclass(frozen=True)
class NoisePlan:
    budget: Tolerance
    regions: tuple[PlannedRegion, ...]
    settings: Settings  # of a run that follows the plan

    @property
    def risk(self) -> Risk:
        return worst_risk(region.risk for region in self.regions)

    @property
    def epsilon_without_aggregation(self) -> float | None:
        found = [region.epsilon_without_aggregation for region in self.regions]
        return max((each for each in found if each is not None), default=None)

    @property
    def settings_for_own_table(self) -> Settings:
        """Return settings by ε and not by noise, so that ε also pays for the schema and sizes."""
        least = min(region.risk.epsilon or math.inf for region in self.regions)
        if not (self.budget.limits() and 0 < least < math.inf):
            return self.settings
        epsilon = self.budget.epsilon if len(self.budget.limits()) == 1 else None
        epsilon = epsilon or float(Context(4, ROUND_FLOOR).create_decimal(least))
        mechanism = self.settings.mechanism.replace(epsilon=epsilon, noise_multiplier=None)
        return self.settings.replace(mechanism=mechanism)

    def to_dict(self) -> Json:
        shared = {"epsilon_without_aggregation": self.epsilon_without_aggregation}
        return {
            **(shared if self.settings.mechanism.name == "distributed" else {}),
            "format": FORMAT,
            "mechanism": self.settings.mechanism.name,
            "delta": self.settings.mechanism.delta,
            "budget": self.budget.to_dict(),
            "risk": vars(self.risk),
            "regions": {
                region.plan.name: {
                    "train": region.plan.rows,
                    "noise_multiplier": region.plan.noise_multiplier,
                    "batch_size": region.plan.batch_size,
                    "rounds": region.rounds,
                    "steps_per_round": region.plan.steps,
                    **vars(region.risk),
                }
                for region in self.regions
            },
            "command": repeat_command(self.settings),
        }


def plan_noise(settings: Settings, sizes: Mapping[str, int], budget: Tolerance) -> NoisePlan:
    """The least noise within `budget`; without any limit, the risk of the noise in `settings`.

    `sizes` holds each region's training rows, in the order of the regions' names.
    """
    _refuse_contradictions(settings, budget)
    if settings.dataset.schema_file:
        read_schema(settings.dataset.schema_file).require_target()
    delta = settings.mechanism.delta
    # The guarantee does not depend on the network's shape, so any inputs and classes will do.
    unweighted = settings.replace(train=settings.train.replace(class_weights=None))
    limit = Limit(partial(overspend, budget=budget, delta=delta), budget.describe())
    person = rows_per_person(settings.dataset)
    recipe = make_recipe(
        unweighted, sizes, (), Classification(2), person, limit=limit if budget.limits() else None
    )
    regions = []
    for plan in track_regions(recipe.regions, "Accounting"):
        rounds, alone = recipe.rounds_of(plan.name), None
        if plan.summed:
            alone = guarantee(training_event(plan.unshared(), rounds), delta).epsilon
        risk = proven_risk(training_event(plan, rounds), delta, budget.fpr)
        regions.append(PlannedRegion(plan, rounds, risk, alone))
    noises = tuple(region.plan.noise_multiplier for region in regions)
    # The noise is right for these rounds and this batch size only, so they are left to no default.
    batch = None if settings.is_full_batch else max(plan.batch_size for plan in recipe.regions)
    pinned = settings.replace(
        mechanism=settings.mechanism.replace(
            epsilon=None, noise_multiplier=noises if len(set(noises)) > 1 else noises[0]
        ),
        train=settings.train.replace(batch_size=batch, rounds=recipe.rounds),
    )
    found = NoisePlan(budget, tuple(regions), pinned)
    is_own = settings.dataset.name == "table"
    return replace(found, settings=found.settings_for_own_table) if is_own else found


def rows_per_person(dataset: DatasetSettings) -> int:
    """As a run would find it. A schema is public, so planning may read one."""
    if dataset.rows_per_person:
        return dataset.rows_per_person
    declared = read_schema(dataset.schema_file).person if dataset.schema_file else None
    if dataset.person and not declared:
        raise FedprivError(
            "The noise depends on how many rows one person has.", "Add dataset.rows_per_person=N."
        )
    return declared.max_rows if declared else 1


def training_rows(rows: int, dataset: DatasetSettings) -> int:
    """How many of a region's rows a run trains on, once it has held the others out."""
    if rows_per_person(dataset) > 1:
        raise FedprivError(
            "A run holds out whole people, so the training rows do not follow from all rows.",
            "Give each region's training rows, without --all-rows.",
        )
    if rows < 2:
        raise FedprivError(
            "A region of one row has none to train on once one is held out.", "Check --sizes."
        )
    rest = rows - min(round(rows * dataset.shadow_share), rows - 2)
    return rest - min(max(round(rest * dataset.test_share), dataset.test_share > 0), rest - 1)


def _refuse_contradictions(settings: Settings, budget: Tolerance) -> None:
    mechanism = settings.mechanism
    if not mechanism.adds_noise:
        raise FedprivError(
            f"mechanism={mechanism.name} adds no noise, and guarantees nothing.",
            "Plan for mechanism=dp_sgd, distributed or gaussian.",
        )
    noise_is_set = mechanism.noise_multiplier is not None or mechanism.epsilon is not None
    if noise_is_set and budget.limits():
        raise FedprivError(
            "Both the noise and a tolerated risk are given.",
            "Give the risk to get the noise, or the noise to get the risk.",
        )
    if not noise_is_set and not budget.limits():
        raise FedprivError(
            "There is nothing to plan for.",
            "Give a tolerated risk (--tpr, --epsilon, --leakage or --auc), or --noise.",
        )
    for measure, limit in budget.limits().items():
        if limit <= chance(budget.fpr).of(measure):
            raise FedprivError(
                f"No amount of noise brings the risk down to {budget.phrase(measure, limit)}: "
                "only a model that ignores the data does.",
                f"Allow more than {limit:g}.",
            )
