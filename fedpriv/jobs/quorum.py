"""How many regions a round needs."""

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.run import Settings


def quorum(settings: Settings, asked: int) -> int:
    """Under secure aggregation this is also the number of shares that recover a secret."""
    if settings.federation.quorum:
        return settings.federation.quorum
    if settings.aggregation.name == "secure" or _allows_absence(settings):
        return max(2 * asked // 3 + 1, smallest_sum(settings))
    return asked


def _allows_absence(settings: Settings) -> bool:
    noisy = settings.mechanism.adds_noise and settings.mechanism.noise_multiplier != 0
    return settings.aggregation.name == "pinned" and noisy


def smallest_sum(settings: Settings) -> int:
    return max(settings.aggregation.smallest_sum, (settings.mechanism.colluders or 1) + 1)


def check(settings: Settings, recipe: Recipe) -> None:
    """Refuse a federation that its aggregation cannot protect."""
    name, smallest = settings.aggregation.name, settings.aggregation.smallest_sum
    if name == "plain":
        return
    asked = min(map(len, recipe.schedule))
    if asked < smallest:
        fewer = " With aggregation.min_regions=2, each of two regions learns the other's update."
        raise FedprivError(
            f"aggregation={name} sums at least {smallest} regions (aggregation.min_regions), "
            f"but a round asks only {asked} of {len(recipe.regions)}.",
            "Use more regions or a larger federation.fraction." + (fewer if asked == 2 else ""),
        )
    needed = quorum(settings, asked)
    noisy = all(plan.noise_multiplier for plan in recipe.regions)
    if name == "pinned" and not noisy and needed < len(recipe.regions):
        raise FedprivError(
            "Without noise, aggregation=pinned sums all regions in every round: two sums of "
            "different regions would show an update.",
            f"Leave federation.fraction out and set federation.quorum={len(recipe.regions)}, "
            "or use aggregation=secure.",
        )
    if needed < smallest_sum(settings) > smallest:
        raise FedprivError(
            f"federation.quorum is {needed}, so with mechanism.colluders="
            f"{settings.mechanism.colluders} none might be left to add the noise.",
            f"Set federation.quorum to {smallest_sum(settings)} or more, or leave it out.",
        )
    lowest = max(smallest, asked // 2 + 1) if name == "secure" else smallest
    if needed < lowest:
        majority = f"more than half of the {asked} regions asked, and " if name == "secure" else ""
        raise FedprivError(
            f"federation.quorum is {needed}, but aggregation={name} needs {majority}"
            f"at least {smallest} (aggregation.min_regions).",
            f"Set federation.quorum to {lowest} or more, or leave it out.",
        )
