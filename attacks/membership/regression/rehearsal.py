"""A small shadow run, on which the attacker knows the members and can choose its ridge."""

from dataclasses import replace

import numpy as np

from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.shadow_training import resized
from fedpriv.core.arrays import Bools
from fedpriv.core.view import SeenRound, View
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream, seeded_generator
from fedpriv.strategies.rounds import apply_mean

REHEARSED_RECORDS = 4000
_SUMMED_REGIONS = 3


def rehearsal(view: View, attacker: Attacker, attacked: list[str]) -> tuple[View, Attacker, Bools]:
    """The rounds again, from the global models that were seen, with members drawn from the list.

    It has one of the `attacked` regions if their updates were seen, and otherwise a sum of some.
    """
    recipe, candidates = view.recipe, attacker.candidates
    listed, shares = candidates.by_region(recipe), attacker.member_share(recipe)
    in_clear = any(name in seen.updates for seen in view.rounds for name in attacked)
    by_size = sorted(attacked, key=lambda name: abs(len(listed[name]) - REHEARSED_RECORDS))
    names = by_size[: 1 if in_clear else _SUMMED_REGIONS]
    generator, member = seeded_generator("rehearsal"), np.zeros(len(candidates), bool)
    members, shown, plans = {}, [], list(recipe.regions)
    for name in names:
        rows, index = listed[name][: REHEARSED_RECORDS // len(names)], recipe.names.index(name)
        members[name] = generator.permutation(rows)[: max(1, round(shares[index] * len(rows)))]
        member[members[name]] = True
        plans[index] = resized(plans[index], len(members[name]))
        shown.append(rows[: max(1, round(attacker.settings.known_share * len(rows)))])
    recipe, rounds = recipe.replace(regions=tuple(plans)), []
    for seen in view.rounds:
        if not (asked := [name for name in names if name in seen.weights]):
            continue
        jobs = [
            LocalJob(
                seen.before,
                members[name],
                mechanism_for(recipe.plan(name)),
                SeededStream("rehearsal", name, seen.number),
            )
            for name in asked
        ]
        table = candidates.as_table()
        updates = local_updates(recipe.architecture, table, jobs, "fused", attacker.resources)
        updates = [np.nan_to_num(update, posinf=0, neginf=0) for update in updates]
        weights = dict.fromkeys(asked, 1 / len(asked))
        after = apply_mean(seen.before, updates, list(weights.values()))
        clear = dict(zip(asked, updates, strict=True)) if in_clear else {}
        rounds.append(SeenRound(seen.number, seen.before, after, weights, clear))
    rows = np.concatenate(shown)
    return (
        replace(view, region=None, recipe=recipe, rounds=tuple(rounds)),
        replace(attacker, candidates=candidates.take(rows)),
        member[rows],
    )
