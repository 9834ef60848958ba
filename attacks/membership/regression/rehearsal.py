"""A small shadow run, on which the attacker knows the members and can choose its ridge."""

from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.shadow_training import resized
from fedpriv.core.arrays import Bools, Floats
from fedpriv.core.view import SeenRound, View
from fedpriv.models.model import LocalJob
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.strategies.rounds import Federation, train_federations

REHEARSED_RECORDS = 4000
_SUMMED_REGIONS = 3


@dataclass
class _Rehearsal(Federation):
    """Starts each round from the model that the real one started from."""

    real: dict[int, SeenRound]

    def weights(self, number: int) -> dict[str, float]:
        asked = [name for name in self.members if name in self.real[number].weights]
        return dict.fromkeys(asked, 1 / len(asked))

    def configure(self, number: int) -> dict[str, LocalJob]:
        self.model = self.real[number].sent_to(*self.weights(number))
        return super().configure(number)

    def aggregate(self, number: int, replies: dict[str, Floats]) -> SeenRound:
        finite = {name: np.nan_to_num(each, posinf=0, neginf=0) for name, each in replies.items()}
        return super().aggregate(number, finite)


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
    recipe = recipe.replace(regions=tuple(plans))
    real = {seen.number: seen for seen in view.rounds if seen.weights.keys() & set(names)}
    federation = _Rehearsal(recipe, view.rounds[0].before, members, ("rehearsal",), real)
    trained = train_federations(candidates.as_table(), [federation], attacker.resources, real)
    rounds = [seen if in_clear else replace(seen, updates={}) for (seen,) in trained]
    rows = np.concatenate(shown)
    return (
        replace(view, region=None, recipe=recipe, rounds=tuple(rounds)),
        replace(attacker, candidates=candidates.take(rows)),
        member[rows],
    )
