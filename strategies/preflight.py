"""Whether a whole job fits each region's policy and budget, asked before anything is spent.

The answer is advice for the server. What binds is each region's own check of each request, which
is the same code.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.base import Count
from fedpriv.core.settings.training import AggregationName
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.fedavg import planned_queries, terms_over, training_event
from fedpriv.jobs.job import Planned
from fedpriv.jobs.quorum import quorum
from fedpriv.jobs.scoring import least_node_noise
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.budget import Budget, least_noise, shortfall
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.tally import Tally
from fedpriv.privacy.terms import NoisySize, Terms, composed
from fedpriv.queries.query import Node, Query
from fedpriv.store.run import Manifest
from fedpriv.strategies.messages import Greeting, Request
from fedpriv.strategies.transport import listed

_ROUNDING = 1 + 1e-9  # a ledger adds in another order

_WHY_LESS = (
    " Once a run has sampled batches, a budget pays for less than its own ε, because the ledger "
    "then adds up Rényi divergences at one order, which its first run fixes. That is a looser "
    "bound than a run's ε: by about a tenth over many rounds, and by a fifth or more over a few. "
    "More rounds or larger batches narrow it."
)

Releases = list[tuple[Terms, float]]  # in the order in which they are asked, each so many times


class Standing(Greeting):
    """What a real node says of itself. It depends on its settings and its ledger, and no record."""

    policy: Policy
    memory_mb: Count  # the machine's
    compiled: bool  # whether it has the compiled step
    tally: Tally  # of its ledger
    same_unit: bool  # whether every spend protected the unit that the schema has now

    @property
    def size(self) -> NoisySize | None:
        """How its size was released, unless it was declared."""
        return self.tally.size

    @property
    def budget(self) -> Budget:
        return self.tally.budget(self.policy)

    def node(self, schema: Schema) -> Node:
        return Node(self.region, schema, self.policy, self.memory_mb, self.compiled)

    def quote(self, releases: Releases) -> tuple[Budget, float]:
        """Return the releases' price, and the budget that they are charged to in the end."""
        tally, prices = self.tally, []
        for terms, count in filter(lambda release: release[1], releases):
            tally = tally.before(terms, self.policy)
            budget = tally.budget(self.policy)
            if math.isinf(price := count * budget.price(terms)):
                return budget, price
            tally = tally.plus(price, budget.order)
            prices.append(price)
        budget, price = tally.budget(self.policy), math.fsum(prices)
        return replace(budget, spent=max(0.0, budget.spent - price)), price * _ROUNDING

    def after(self, queries: Iterable[Query]) -> Self:
        """Return what the node will say once it has charged for these queries."""
        tally = self.tally
        for query in queries:
            tally = tally.before(query.terms, self.policy)
            budget = tally.budget(self.policy)
            tally = tally.plus(budget.price(query.terms), budget.order)
        return self.replace(tally=tally)

    def affords(self, releases: Releases) -> bool:
        budget, price = self.quote(releases)
        return budget.affords(price)


def objections(
    manifest: Manifest,
    planned: Planned,
    last_round: int,
    said: Mapping[str, Standing],
    aggregation: AggregationName | None = None,
) -> dict[str, str | None]:
    """Return why each region would refuse one of its queries, whatever its budget."""
    common = Request.common(manifest, last_round, aggregation or manifest.settings.aggregation.name)
    found = {}
    for name, own in said.items():
        requests = (Request(region=name, query=query, **common) for query in planned[name])
        node = own.node(manifest.regions_schema)
        found[name] = next(filter(None, (each.objection(node) for each in requests)), None)
    return found


def can_pay(planned: Planned, said: Mapping[str, Standing]) -> bool:
    """Return whether each of the regions in `said` can pay for its queries."""
    return all(own.affords(_releases(planned[name])) for name, own in said.items())


def require_can_pay(planned: Planned, said: Mapping[str, Standing], delta: float) -> float:
    """Refuse queries that a region cannot pay for, and name the ε at `delta` that would fit.

    Return the largest fraction of a region's budget that they take.
    """
    releases = {name: _releases(planned[name]) for name in said}
    quotes = {name: own.quote(releases[name]) for name, own in said.items()}
    if short := {
        name: f"would refuse: {shortfall(budget, price)}"
        for name, (budget, price) in quotes.items()
        if not budget.affords(price)
    }:
        largest = min(_largest_epsilon(releases[name], said[name], delta) for name in short)
        fix = f"An ε of {largest:g} would fit" if largest else "No noise is enough"
        raise FedprivError(f"{listed(short)}.", f"Nothing was spent. {fix}.")
    limited = [(budget, price) for budget, price in quotes.values() if math.isfinite(budget.total)]
    return max((budget.share(price) for budget, price in limited), default=0.0)


def _releases(queries: Counter[Query]) -> Releases:
    return [(query.terms, count) for query, count in queries.items()]


def _largest_epsilon(releases: Releases, said: Standing, delta: float) -> float:
    """Return the ε of the releases once their noise has grown until they fit, or 0."""

    def noisier(factor: float) -> Releases:
        return [(t.replace(noise_multiplier=factor * t.noise_multiplier), n) for t, n in releases]

    if (factor := least_noise(lambda factor: said.affords(noisier(factor)))) is None:
        return 0.0
    event = composed((terms, math.ceil(count)) for terms, count in noisier(factor))
    return _rounded_down(epsilon(event, delta))


def refuse(objections: Mapping[str, str | None]) -> None:
    """Raise if any region has an objection."""
    if found := {name: f"would refuse: {text}" for name, text in objections.items() if text}:
        raise FedprivError(
            f"{listed(found)}.", "Nothing was spent. Change the run, or ask the region's operator."
        )


def require_allowed(manifest: Manifest, said: Mapping[str, Standing]) -> None:
    """Refuse a training that one of the regions in `said` would refuse, whatever its budget."""
    settings, recipe = manifest.settings, manifest.training
    found = objections(manifest, planned_queries(recipe, settings.trainer), recipe.rounds, said)
    fewest = quorum(settings, min(map(len, recipe.schedule)))
    refuse({n: found[n] or too_few(own, recipe.aggregation, fewest) for n, own in said.items()})


def too_few(said: Standing, aggregation: AggregationName, fewest: int) -> str | None:
    """Return the region's objection to a hidden sum of as few as `fewest` regions."""
    if aggregation == "plain" or fewest >= said.policy.min_regions:
        return None
    return (
        f"its policy needs {said.policy.min_regions} regions in a sum, and the quorum is {fewest}"
    )


def require_affordable(manifest: Manifest, said: Mapping[str, Standing]) -> None:
    """Refuse a training that a region in `said` cannot pay for, and say what would fit."""
    plans, short = [plan for plan in manifest.training.regions if plan.name in said], {}
    why = ""
    for plan in plans:
        budget, price = said[plan.name].quote(releases_of(manifest, plan, said[plan.name]))
        if not budget.affords(price):
            short[plan.name] = f"would refuse: {shortfall(budget, price)}"
            why = why if budget.gaussian else _WHY_LESS
    if short:
        largest = min(_affordable_epsilon(manifest, plan, said[plan.name]) for plan in plans)
        fix = f"mechanism.epsilon={largest:g} would fit" if largest else "No noise is enough"
        raise FedprivError(f"{listed(short)}.", f"Nothing was spent. {fix}.{why}")


def releases_of(
    manifest: Manifest, plan: RegionPlan, said: Standing, scorings: float = 1
) -> Releases:
    """Return a region's rounds, and so many times its accuracy if it is to be asked for that."""
    recipe = manifest.training
    releases: Releases = [*terms_over(plan, recipe.rounds_of(plan.name))]
    if manifest.scored and "accuracy" in said.policy.metrics:
        releases.append((least_node_noise(recipe, plan), scorings))
    return releases


def _affordable_epsilon(manifest: Manifest, plan: RegionPlan, said: Standing) -> float:
    """Return the largest mechanism.epsilon that the region can pay for, rounded down, or 0.

    It is below what is left of the policy's ε: a filter is stricter than the accountant.
    """

    def fits(noise: float) -> bool:
        return said.affords(releases_of(manifest, plan.replace(noise_multiplier=noise), said))

    if math.isinf(said.budget.total):
        return math.inf
    if (noise := least_noise(fits)) is None:
        return 0.0
    rounds = max(1, manifest.training.rounds_of(plan.name))
    event = training_event(plan.replace(noise_multiplier=noise), rounds)
    return _rounded_down(epsilon(event, manifest.settings.mechanism.delta))


def _rounded_down(affordable: float) -> float:
    """Return two digits of an ε, low enough to allow for the search that finds its noise."""
    if (largest := 0.995 * affordable) <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(largest)) - 1)
    return float(f"{math.floor(largest / unit) * unit:.2g}")
