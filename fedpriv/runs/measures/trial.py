"""The membership game: a candidate list, its answers kept apart, and a control that leaks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.membership.interface import Examples
from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import Settings
from fedpriv.core.view import View
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Number, Schema, Target
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import make_recipe
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.randomness import seeded_generator

_NAMES = ("first", "second")  # the regions of the control
_ROWS, _INPUTS, _HIDDEN, _CLASSES = 60, 32, 16, 4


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


def leaky_federation(binned: bool = False) -> tuple[View, list[RegionRows]]:
    """Return the server's view of a control, and its records: a tiny unprotected federation that
    learns its members' random labels by heart.

    An attack that does not find this leak says nothing by finding none in the real run.
    """
    generator = seeded_generator("known leak")

    def rows() -> Rows:
        x = generator.standard_normal((_ROWS, _INPUTS), np.float32)
        return Rows(x, generator.integers(_CLASSES, size=_ROWS), np.arange(_ROWS))

    regions = [RegionRows(name, rows(), rows(), Rows.concat([rows(), rows()])) for name in _NAMES]
    plan = RegionPlan(
        name="", rows=_ROWS, batch_size=_ROWS, steps=5, learning_rate=0.3, mechanism="none"
    )
    recipe = Recipe(
        architecture=Architecture(inputs=_INPUTS, hidden=(_HIDDEN,), classes=_CLASSES),
        regions=tuple(plan.replace(name=name) for name in _NAMES),
        schedule=((0, 1),) * 12,
    )
    schema = Schema(
        target=Target(column="label", classes=tuple(map(str, range(_CLASSES)))),
        features=tuple(Number(name=f"x{i}", min=-1, max=1, missing=False) for i in range(_INPUTS)),
    )
    if binned:
        chosen = {"model": {"name": "additive"}, "mechanism": {"name": "none"}}
        settings = Settings.from_dict({**chosen, "train": {"rounds": 12, "learning_rate": 2.0}})
        sizes = dict.fromkeys(_NAMES, _ROWS)
        recipe = make_recipe(settings, sizes, Encoding(schema).blocks, task_for(schema))
    table, members = one_table({region.name: region.train for region in regions})
    initial = model_for(recipe.architecture).initial_weights(generator)
    federation = Federation(recipe, initial, members, ("known leak",))
    rounds = tuple(seen for (seen,) in train_federations(table, [federation]))
    return View("server", None, recipe, schema, rounds[-1].after, rounds), regions


def seen_like(leaky: View, real: View) -> View:
    """`leaky`, cut down to what the observer of `real` would have seen of it."""
    if real.observer == "model":
        return replace(leaky, observer="model", rounds=())
    own = _NAMES[0] if real.observer == "region" else None
    others = any(seen.updates.keys() - {real.region} for seen in real.rounds)
    rounds = [
        replace(seen, updates={n: each for n, each in seen.updates.items() if others or n == own})
        for seen in leaky.rounds
    ]
    return replace(leaky, observer=real.observer, region=own, rounds=tuple(rounds))
