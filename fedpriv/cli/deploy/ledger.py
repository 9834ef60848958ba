"""A region's ledger as a table: what was spent, on what, and what is left."""

import math
from collections.abc import Sequence

from dp_accounting import ComposedDpEvent

from fedpriv.core.console import say, show_table
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.privacy.accounting import guarantee
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.spends import (
    LostSpends,
    Release,
    Spend,
    released_size,
    spent_without_aggregation,
    tally_of,
    unit_caveat,
)
from fedpriv.privacy.terms import GaussianNoise, NoisySize, Terms, event_of
from fedpriv.report.toolkit import numbers
from fedpriv.report.trust import shared_noise
from fedpriv.store.ledger import Ledger

_ROUNDING = 1e-12  # of a sum that has used the budget up exactly


def show_kits_ledger(kit: RegionKit) -> None:
    kit.require_joined()
    show_ledger(kit.config().region, kit.policy(), kit.ledger(), kit.schema().person_column)


def show_ledger(region: str, policy: Policy, ledger: Ledger, person: str | None) -> None:
    spends = ledger.spends()
    tally, rows = tally_of(spends), []
    budget = tally.budget(policy)
    groups: dict[tuple[str, str, Release], list[Spend]] = {}
    for spend in spends:
        purpose = spend.purpose
        groups.setdefault((purpose.run, purpose.kind, purpose.release), []).append(spend)
    for (run, kind, release), alike in groups.items():
        cost = math.fsum(spend.cost for spend in alike)
        if size := released_size(alike):  # its entry has no cost, as the order may be open
            cost += budget.order * size.mu**2 / 2
        share = f"{budget.share(cost):.1%}" if math.isfinite(budget.total) else ""
        since, alone = alike[0].time[:16].replace("T", " "), _epsilon_alone(alike, policy.delta)
        rows.append([since, run[:8], _what(kind, release), str(len(alike)), alone, share])
    say(f"The ledger of {region}" + (":" if rows else " is empty."))
    if rows:
        header = ["Since (UTC)", "Run", "What", "Times", "ε alone", "Of budget"]
        show_table(header, rows, labels=len(header))
    if policy.epsilon == "unlimited":
        say("The policy sets no limit, so nothing is guaranteed.")
        return
    say(f"Spent {budget.share(budget.spent):.1%} of the budget; {budget.share_left:.1%} is left.")
    if price := tally.switch_price(policy):
        say(
            f"{budget.share(price):.1%} went on the switch from Gaussian releases to others, such "
            "as sampled batches."
        )
    if budget.affords(-_ROUNDING):
        say(f"All of it together stays within ε = {policy.epsilon:g} at δ = {policy.delta:g}.")
    else:
        say(f"That is more than the policy now allows: ε = {policy.epsilon:g} does not hold.")
    shared = [each for *_, each in groups if isinstance(each, Terms) and each.summed]
    if shared:
        colluders = min(each.colluders or 1 for each in shared)
        say(f"What it has answered so far comes to ε = {numbers.epsilon(tally.epsilon(policy))}.")
        say(shared_noise(colluders, spent_without_aggregation(spends, policy)))
    if caveat := unit_caveat(spends, person):
        say(caveat)


def _what(kind: str, release: Release) -> str:
    if isinstance(release, SchemaCost):
        return "the schema's draft"
    if isinstance(release, LostSpends):
        return "spent after a backup"
    if isinstance(release, NoisySize):
        return f"its size, noise {release.size_noise:.3g}"
    what = f"{kind}, noise {release.noise_multiplier:.4g}"
    what = what if isinstance(release, GaussianNoise) else f"{release.mechanism} {what}"
    return f"{what}, among {release.summed}" if release.summed else what


def _epsilon_alone(alike: Sequence[Spend], delta: float) -> str:
    if isinstance(release := alike[0].purpose.release, LostSpends):
        return "unknown"
    epsilon = guarantee(ComposedDpEvent([event_of(release)] * len(alike)), delta).epsilon
    return "none" if epsilon is None else f"{epsilon:.3g}"
