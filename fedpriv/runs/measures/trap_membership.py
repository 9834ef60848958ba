"""Run `trap_membership` on replays of a saved run, and score it as any membership attack."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.membership import attack
from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.result import KnownLeak, Membership, MembershipBound
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.settings.run import MembershipSettings, Resources, Settings
from fedpriv.core.view import View
from fedpriv.runs.bounds import bound, pooled_tradeoff, region_tradeoffs
from fedpriv.runs.measures.membership import list_exposed, score
from fedpriv.runs.measures.replay import access_to, simulated_regions, what_it_sees
from fedpriv.runs.measures.trial import draw_trial, leaky_federation
from fedpriv.store.run import SavedRun

_AS_EXPOSED = 0.97  # of the worst region's limit, above chance
_ENOUGH_PEOPLE = 1000


def measure_trap_membership(run: SavedRun, settings: Settings) -> Iterator[Membership]:
    recipe, schema, membership = run.recipe, run.manifest.table_schema, settings.membership
    regions, tradeoffs = simulated_regions(run), region_tradeoffs(run)
    resources = Resources(**settings.model_dump(include=set(Resources.model_fields)))
    trial = draw_trial(regions, recipe.names, membership.known_share, settings.seed)
    if not trial.scored.any():
        raise CannotAttack("There are no held-out records to score this observer on.")
    access = access_to(recipe, schema, regions, resources, settings.seed)
    bounds = {name: bound(tradeoffs[name]) for name in recipe.names}
    asked = {name: limit for name, limit in bounds.items() if access.rounds(name)}
    named = np.bincount(trial.candidates.region[trial.scored], minlength=len(bounds)).tolist()
    aimed_at = _least_protected(asked, dict(zip(recipe.names, named, strict=True)))
    attacker = Attacker(trial.candidates, trial.population, membership, resources)
    tested = attack(access, attacker, trial.scored, aimed_at)
    # A region's figures need people on both sides.
    region, chosen = trial.candidates.region, tested.chosen
    both = np.intersect1d(region[chosen & trial.member], region[chosen & ~trial.member])
    if not len(both):
        raise CannotAttack("The people who got a trap are too few to score.")
    trial = replace(trial, scored=chosen & np.isin(region, both))
    view = View("malicious_server", None, recipe, schema, None, ())
    if count := membership.list_exposed:
        label = "trap_membership-malicious_server"
        list_exposed(run, label, view, trial, tested.guesses, count, trial.scored)
    knowledge = (
        f"The attacker chooses the weights of every round, and sees {what_it_sees(recipe)}. It "
        f"holds a list with {100 * membership.known_share:g}% of each region's records, and tests "
        "people of the least protected regions whom a trap can tell from the rest of that list."
    )
    pooled = bound(pooled_tradeoff(run))
    control = _known_leak(recipe.architecture.binning is not None)
    found = score(view, trial, tested.guesses, membership.known_share, control, pooled, bounds)
    yield found.replace(knowledge=knowledge)


def _least_protected(
    bounds: Mapping[str, MembershipBound | None], people: Mapping[str, int]
) -> list[str]:
    """Return the regions that the run's limit is about, the cheapest first, and then as many of
    the next as it takes to have enough people."""
    advantage = {name: limit.auc - 0.5 if limit else 1.0 for name, limit in bounds.items()}
    level = _AS_EXPOSED * max(advantage.values())
    found: list[str] = []
    for name in sorted(advantage, key=lambda name: (-min(advantage[name], level), people[name])):
        if advantage[name] >= level or sum(people[each] for each in found) < _ENOUGH_PEOPLE:
            found.append(name)
    return found


def _known_leak(binned: bool) -> KnownLeak:
    leaky, regions = leaky_federation(binned)
    trial = draw_trial(regions, leaky.recipe.names, 1.0, 0)
    access = access_to(leaky.recipe, leaky.table_schema, regions, Resources(), 0)
    small = MembershipSettings(effort=1e-3)
    attacker = Attacker(trial.candidates, trial.population, small, Resources())
    tested = attack(access, attacker, trial.scored, leaky.recipe.names)
    auc = auc_figures(tested.guesses.scores[tested.chosen], trial.member[tested.chosen])
    return KnownLeak(**auc.given(), found=auc.leak)
