"""How many regions a round needs. Light enough to call before anything is trained."""

from collections.abc import Mapping

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.run import Settings


def quorum(settings: Settings, asked: int) -> int:
    """Under secure aggregation this is also the number of shares that recover a secret."""
    if settings.federation.quorum:
        return settings.federation.quorum
    if settings.aggregation.name == "secure":
        return max(2 * asked // 3 + 1, settings.aggregation.smallest_sum)
    return asked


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
    lowest = max(smallest, asked // 2 + 1) if name == "secure" else smallest
    if needed < lowest:
        majority = f"more than half of the {asked} regions asked, and " if name == "secure" else ""
        raise FedprivError(
            f"federation.quorum is {needed}, but aggregation={name} needs {majority}"
            f"at least {smallest} (aggregation.min_regions).",
            f"Set federation.quorum to {lowest} or more, or leave it out.",
        )


class RoundFailed(Exception):
    """A round cannot finish. The strategy adds how to go on."""


def require_quorum(number: int, needed: int, valid: int, failures: Mapping[str, str]) -> None:
    if valid < needed:
        raise RoundFailed(
            f"Round {number} has {valid} of the {needed} replies it needs: {listed(failures)}."
        )


def listed(failures: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in failures.items():
        by_reason.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(names)} {reason}" for reason, names in by_reason.items())
