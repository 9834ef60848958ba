"""`trap_membership`: test chosen people with weights under which each leaks all that one can.

One replay is one run that the server could have led: the same people in all of its rounds. Further
replays test other people, so that the figures rest on enough of them.
"""

from collections.abc import Sequence

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active import binned, traps
from fedpriv.attacks.active.interface import Access, require_readable
from fedpriv.attacks.membership.interface import Attacker, Guesses
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.core.arrays import Bools

_PEOPLE, _FEWEST_PEOPLE = 4000, 20
_WORK = 4e10  # weights times rows that the replays may train, about 1e10 a CPU second


def attack(
    access: Access, attacker: Attacker, named: Bools, regions: Sequence[str]
) -> tuple[Guesses, Bools]:
    """Test as many `named` candidates as the effort allows. Also return which got a trap."""
    require_readable(access.recipe)
    method = binned if access.recipe.architecture.binning else traps
    candidates, effort = attacker.candidates, attacker.settings.effort
    scores, chosen = np.zeros(len(candidates)), np.zeros(len(candidates), bool)
    work, replays = _WORK * effort, 0
    for region in regions:
        wanted = int(max(_PEOPLE * effort, 4 * _FEWEST_PEOPLE) - chosen.sum())
        if wanted < _FEWEST_PEOPLE or (work <= 0 and chosen.sum() >= 4 * _FEWEST_PEOPLE):
            break
        own = np.flatnonzero(named & (candidates.region == access.recipe.names.index(region)))
        each, at_once = method.cost(access, region)
        affordable = max(int(work / each) * at_once, at_once, 4 * _FEWEST_PEOPLE)
        people, found = method.test(access, attacker, region, own, min(wanted, affordable))
        scores[people], chosen[people] = found, True
        needed = -(-len(people) // at_once)
        work, replays = work - each * needed, replays + needed
    if chosen.sum() < _FEWEST_PEOPLE:
        raise CannotAttack("Too few people on the list stand apart enough to get a trap each.")
    twins = candidates.twins  # they have one trap, and so one score
    scores = (np.bincount(twins, scores) / np.bincount(twins, chosen).clip(min=1))[twins]
    return Guesses(scores, 0.0, AttackDetails(replays=replays)), chosen
