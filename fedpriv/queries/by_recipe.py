"""What a recipe asks of each region in a round. A binned model's first round asks for counts."""

from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.settings.training import TrainerName
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.updates import LocalWork, TrainingQuery, UpdateQuery


def first_step(recipe: Recipe) -> int:
    """Return the first round that changes the weights."""
    return 2 if recipe.architecture.binning else 1


def query_in(
    recipe: Recipe, number: int, plan: RegionPlan, trainer: TrainerName = "fused"
) -> UpdateQuery:
    """Return what a region with this plan is asked in a round."""
    if number < first_step(recipe):
        return CountsQuery.before(recipe.architecture, plan)
    plan = plan.replace(counting_noise_ratio=None) if plan.counting_noise_ratio else plan
    return TrainingQuery(architecture=recipe.architecture, plan=plan, trainer=trainer)


def queries_in(recipe: Recipe, number: int, trainer: TrainerName) -> dict[str, UpdateQuery]:
    """Return the query of each region that a round asks, as it is sent."""
    queries = {p.name: query_in(recipe, number, p, trainer) for p in recipe.asked(number)}
    plans = [query.plan for query in queries.values()]
    if recipe.aggregation not in ("secure", "pinned") or plans[0].summed:
        return queries
    work = LocalWork.common_to(plans)
    return {name: query.replace(work=work) for name, query in queries.items()}
