"""A control: a tiny unprotected federation that learns its members' labels by heart.

An attack that does not find this leak says nothing by finding none in the real run.
"""

from dataclasses import replace

import numpy as np

from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.view import View
from fedpriv.datasets.schema import Number, Schema, Target
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.strategies.rounds import Federation, train_federations

_NAMES = ("first", "second")
_ROWS, _INPUTS, _HIDDEN, _CLASSES = 60, 32, 16, 4


def leaky_federation() -> tuple[View, list[RegionRows]]:
    """Return the server's view of it, and its made-up records. Their labels are pure chance."""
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
    members = dict(zip(_NAMES, np.arange(2 * _ROWS).reshape(2, -1), strict=True))
    federation = Federation(
        recipe, model_for(recipe.architecture).initial_weights(generator), members, ("known leak",)
    )
    table = Rows.concat([region.train for region in regions])
    rounds = tuple(seen for (seen,) in train_federations(table, [federation]))
    schema = Schema(
        target=Target(column="label", classes=tuple(map(str, range(_CLASSES)))),
        features=tuple(Number(name=f"x{i}", min=-1, max=1, missing=False) for i in range(_INPUTS)),
    )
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
