"""Run `trap_membership` on replays, and score it as any membership attack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access
from fedpriv.attacks.active.membership import Aim, aim
from fedpriv.attacks.membership.interface import Attacker, Guesses
from fedpriv.attacks.membership.result import AttackDetails, KnownLeak, Membership, MembershipBound
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import MembershipSettings, Resources, Settings
from fedpriv.core.view import View
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.bounds import bound, pooled_tradeoff, region_tradeoffs
from fedpriv.runs.measures.known_leak import leaky_federation
from fedpriv.runs.measures.malicious_server.replays import (
    access_to,
    simulated_regions,
    what_it_sees,
)
from fedpriv.runs.measures.membership import list_exposed, score
from fedpriv.runs.measures.trial import Trial, draw_trial, resources_of
from fedpriv.store.run import SavedRun

_AS_EXPOSED = 0.97  # of the worst region's limit, above chance
_ENOUGH_PEOPLE = 1000


def measure_trap_membership(run: SavedRun, settings: Settings) -> Iterator[Membership]:
    """Set the traps in replays, and score them as any membership attack."""
    recipe, schema, membership = run.recipe, run.manifest.table_schema, settings.membership
    regions, tradeoffs = simulated_regions(run), region_tradeoffs(run)
    resources = resources_of(settings)
    trial = draw_trial(regions, recipe.names, membership.known_share, settings.seed)
    if not trial.scored.any():
        raise CannotAttack("There are no held-out records to score this observer on.")
    access = access_to(recipe, schema, regions, resources, settings.seed)
    bounds = {name: bound(tradeoffs[name]) for name in recipe.names}
    asked = {name: limit for name, limit in bounds.items() if access.rounds(name)}
    named = np.bincount(trial.candidates.region[trial.scored], minlength=len(bounds)).tolist()
    aimed_at = _least_protected(asked, dict(zip(recipe.names, named, strict=True)))
    attacker = Attacker(trial.candidates, trial.population, membership, resources)
    aims, times = aim(access, attacker, trial.scored, aimed_at)
    trial = trial.take(np.concatenate([each.people for each in aims]))
    scores, members = [], []
    for number in track(range(times), "Setting traps"):
        member, rows = _redrawn(trial, regions, settings.seed, number)
        replays = access_to(recipe, schema, rows, resources, settings.seed, number)
        scores.append(_scores(aims, replays))
        members.append(member)
    label = "trap_membership-malicious_server"
    if len(set(trial.member)) == 2:
        list_exposed(run, label, trial, Guesses(scores[0]), membership.list_exposed, trial.scored)
    details = AttackDetails(replays=times * sum(len(each.replays) for each in aims))
    guesses, trial = Guesses(np.concatenate(scores), 0.0, details), trial.repeated(members)
    # A region's figures need people on both sides.
    region = trial.candidates.region
    if not len(both := np.intersect1d(region[trial.member], region[~trial.member])):
        raise CannotAttack("The people who got a trap are too few to score.")
    trial = replace(trial, scored=np.isin(region, both))
    view = View("malicious_server", None, recipe, schema, None, ())
    knowledge = (
        f"The attacker chooses the weights of every round, and sees {what_it_sees(recipe)}. It "
        f"holds a list with {100 * membership.known_share:g}% of each region's records, and tests "
        "people of the least protected regions whom a trap can tell from the rest of that list."
    )
    if times > 1:
        knowledge += (
            f" Those are {len(members[0]):,} records, so each was tested {times} times, and "
            "which of them are members was drawn afresh each time."
        )
    pooled = bound(pooled_tradeoff(run))
    control = _known_leak(recipe.architecture.binning is not None)
    found = score(view, trial, guesses, membership.known_share, control, pooled, bounds)
    yield found.replace(knowledge=knowledge)


def _scores(aims: Sequence[Aim], access: Access) -> Doubles:
    return np.concatenate([each.scores(access) for each in aims])


def _redrawn(
    trial: Trial, regions: Sequence[RegionRows], seed: int, number: int
) -> tuple[Bools, Sequence[RegionRows]]:
    """Return who is a member in one more try, and the regions' rows then. The first is the run's.

    After that, each of the trial's people is a member on a fair coin.
    """
    if not number:
        return trial.member, regions
    member = seeded_generator(seed, "trap coins", number).random(len(trial.member)) < 0.5

    def with_members(region: RegionRows) -> RegionRows:
        stay = ~np.isin(region.train.source, trial.source[~member])
        join = np.isin(region.test.source, trial.source[member])
        if stay.all() and not join.any():
            return region
        return replace(region, train=Rows.concat([region.train.take(stay), region.test.take(join)]))

    return member, [with_members(region) for region in regions]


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


@cache
def _known_leak(binned: bool) -> KnownLeak:
    leaky, regions = leaky_federation(binned)
    trial = draw_trial(regions, leaky.recipe.names, 1.0, 0)
    access = access_to(leaky.recipe, leaky.table_schema, regions, Resources(), 0)
    small = MembershipSettings(effort=1e-3)
    attacker = Attacker(trial.candidates, trial.population, small, Resources())
    aims, _ = aim(access, attacker, trial.scored, leaky.recipe.names)
    people = np.concatenate([each.people for each in aims])
    auc = auc_figures(_scores(aims, access), trial.member[people])
    return KnownLeak(**auc.given(), found=auc.leak)
