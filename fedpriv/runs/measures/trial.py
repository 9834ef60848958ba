"""The membership game: a candidate list, with its answers kept apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.membership.interface import Examples
from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import Resources, Settings
from fedpriv.core.view import View
from fedpriv.privacy.randomness import seeded_generator


@dataclass(frozen=True)
class Trial:
    candidates: Examples
    population: Examples
    # The rest has one entry for each candidate, and never reaches an attack.
    member: Bools
    scored: Bools  # as many members as non-members within each region
    source: Ints
    tries: int = 1  # the candidates are the same people so many times over

    @property
    def twins(self) -> Ints:
        """One number for each set of identical records within a try."""
        people = len(self.member) // self.tries
        once = (
            self.candidates.take(slice(people)).twins if self.tries > 1 else self.candidates.twins
        )
        return np.ravel(once + (once.max() + 1) * np.arange(self.tries)[:, None])

    def take(self, which: Ints) -> "Trial":
        taken = self.member[which], self.scored[which], self.source[which]
        return Trial(self.candidates.take(which), self.population, *taken)

    def repeated(self, members: Sequence[Bools]) -> "Trial":
        """Return the same people again and again, with these answers."""
        again = self.take(np.tile(np.arange(len(self.member)), len(members)))
        return replace(again, member=np.concatenate(members), tries=len(members))

    def attacked(self, view: View) -> Bools:
        """Return which candidates count: a region that attacks is not scored on its own records."""
        own = view.recipe.names.index(view.region) if view.region is not None else -1
        return np.asarray(self.candidates.region != own)


def draw_trial(
    regions: Sequence[RegionRows],
    names: Sequence[str],
    known_share: float,
    seed: int,
    needs_population: bool = False,
) -> Trial:
    """List `known_share` of each region's members and non-members.

    With `needs_population`, a region that set no rows aside gives up half of its non-members.
    """
    generator = seeded_generator(seed, "candidate list")
    listed, spare, member, scored = [], [], [], []
    for region in regions:
        test, shadow = region.test, region.shadow
        if needs_population and not len(shadow):
            # Rows lie in random order with each person's together, so a cut splits one at most.
            half = len(test) // 2
            test, shadow = test.take(slice(half, None)), test.take(slice(half))
        sides = [
            side.take(slice(max(1, round(known_share * len(side)))))
            for side in (region.train, test)
        ]
        pairs = min(len(side) for side in sides)
        listed.append(Rows.concat(sides))
        spare.append(shadow)
        member.append(np.arange(len(listed[-1])) < len(sides[0]))
        scored += [generator.permutation(len(side)) < pairs for side in sides]
    positions = [names.index(region.name) for region in regions]
    order = generator.permutation(sum(len(rows) for rows in listed))
    return Trial(
        _records(listed, positions).take(order),
        _records(spare, positions),
        np.concatenate(member)[order],
        np.concatenate(scored)[order],
        np.concatenate([rows.source for rows in listed])[order],
    )


def _records(parts: Sequence[Rows], positions: Sequence[int]) -> Examples:
    rows = Rows.concat(parts)
    return Examples(rows.x, rows.y, np.repeat(positions, [len(part) for part in parts]))


def resources_of(settings: Settings) -> Resources:
    """Return a copy for an attacker, without the other settings: those hold the seed."""
    return Resources(**settings.model_dump(include=set(Resources.model_fields)))
