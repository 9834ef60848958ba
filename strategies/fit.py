"""Whether a whole run fits each region's policy and budget, asked before anything is spent.

The answer is advice for the server. What binds is each region's own check of each request.
"""

import math
from collections.abc import Mapping

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.models.queries import dearest_histogram
from fedpriv.privacy.accounting import epsilon, training_event
from fedpriv.privacy.budget import least_noise, shortfall
from fedpriv.strategies import feasibility
from fedpriv.strategies.quorum import listed, quorum
from fedpriv.strategies.standing import Standing

ROUNDING = 1 + 1e-9  # a ledger adds in another order

_WHY_LESS = (
    "A budget pays for less than its own ε, because a ledger adds up Rényi divergences at one "
    "order, which its first run fixes. That is a looser bound than a run's ε: by about a tenth "
    "over many rounds, and by a fifth or more over a few. More rounds or larger batches narrow it."
)


def require_allowed(settings: Settings, recipe: Recipe, said: Mapping[str, Standing]) -> None:
    """Refuse a run that one of the regions in `said` would refuse, whatever its budget."""
    refuse({name: _objection(settings, recipe, recipe.plan(name), said[name]) for name in said})


def refuse(objections: Mapping[str, str | None]) -> None:
    """Raise if any region has an objection."""
    if found := {name: f"would refuse: {text}" for name, text in objections.items() if text}:
        raise FedprivError(
            f"{listed(found)}.", "Nothing was spent. Change the run, or ask the region's operator."
        )


def require_affordable(settings: Settings, recipe: Recipe, said: Mapping[str, Standing]) -> None:
    """Refuse a run that one of the regions in `said` cannot pay for, and say what would fit."""
    plans, short = [plan for plan in recipe.regions if plan.name in said], {}
    for plan in plans:
        budget = said[plan.name].budget_for(plan.in_round(1))
        price = price_of(recipe, plan, said[plan.name])
        if not budget.affords(price):
            short[plan.name] = f"would refuse: {shortfall(budget, price)}"
    if short:
        delta = settings.mechanism.delta
        largest = min(_affordable_epsilon(recipe, plan, said[plan.name], delta) for plan in plans)
        fix = f"mechanism.epsilon={largest:g} would fit" if largest else "No noise is enough"
        raise FedprivError(f"{listed(short)}.", f"Nothing was spent. {fix}. {_WHY_LESS}")


def price_of(recipe: Recipe, plan: RegionPlan, said: Standing, scorings: float = 1) -> float:
    """Return what a region is charged for its rounds, and for `scorings` times its accuracy."""
    rounds, budget = recipe.rounds_of(plan.name), said.budget_for(plan.in_round(1))
    price = math.fsum(count * budget.price(each) for each, count in plan.over(rounds).items())
    if "accuracy" in said.policy.metrics and recipe.aggregation != "ckks":
        price += scorings * budget.price(dearest_histogram(recipe, plan))
    return price * ROUNDING


def _objection(settings: Settings, recipe: Recipe, plan: RegionPlan, said: Standing) -> str | None:
    policy, network, trainer = said.policy, recipe.architecture, settings.trainer
    if found := (
        policy.objection(network, plan, trainer, recipe.aggregation, said.compiled)
        or feasibility.rounds_objection(recipe.rounds)
        or feasibility.memory_objection(network, plan, trainer, said.memory_mb)
        or feasibility.range_objection(plan, recipe.aggregation, recipe.rounds)
    ):
        return found
    fewest = quorum(settings, min(map(len, recipe.schedule)))
    if recipe.aggregation != "plain" and fewest < policy.min_regions:
        return f"its policy needs {policy.min_regions} regions in a sum, and the quorum is {fewest}"
    return None


def _affordable_epsilon(recipe: Recipe, plan: RegionPlan, said: Standing, delta: float) -> float:
    """Return the largest mechanism.epsilon that the region can pay for, rounded down, or 0.

    It is below what is left of the policy's ε, because the filter is stricter than the accountant.
    """

    def fits(noise: float) -> bool:
        noisier = plan.replace(noise_multiplier=noise)
        return said.budget_for(noisier.in_round(1)).affords(price_of(recipe, noisier, said))

    if math.isinf(said.budget.total):
        return math.inf
    if (noise := least_noise(fits)) is None:
        return 0.0
    rounds = max(1, recipe.rounds_of(plan.name))
    largest = 0.995 * epsilon(training_event(plan.replace(noise_multiplier=noise), rounds), delta)
    if largest <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(largest)) - 1)
    return float(f"{math.floor(largest / unit) * unit:.2g}")
