"""The control of a membership attack: a tiny federation that is known to leak.

An attack that does not find this leak says nothing by finding none in the real run. The control
does not depend on the run's records, so a sweep's jobs share it.
"""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from fedpriv.attacks.membership.interface import Attack, Attacker
from fedpriv.attacks.membership.result import KnownLeak
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import MembershipSettings, Resources, Settings
from fedpriv.core.view import View
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Number, Schema, Target
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import make_recipe
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.measures.trial import draw_trial

_NAMES = ("first", "second")  # of the regions
_ROWS, _INPUTS, _HIDDEN, _CLASSES = 60, 32, 16, 4


def known_leak(attack: Attack, real: View, settings: MembershipSettings) -> KnownLeak:
    """Return how the attack does on the control, if it sees as much as the observer of `real`."""
    binned = real.recipe.architecture.binning is not None
    sees_others = any(seen.updates.keys() - {real.region} for seen in real.rounds)
    small = settings.replace(known_share=1.0, shadows=4, effort=1.0, observers=None)
    return _attacked(attack, binned, real.observer, sees_others, small)


@lru_cache(maxsize=64)
def _attacked(
    attack: Attack,
    binned: bool,
    observer: Observer,
    sees_others: bool,
    settings: MembershipSettings,
) -> KnownLeak:
    leaky, regions = leaky_federation(binned)
    view = _seen_by(leaky, observer, sees_others)
    trial = draw_trial(regions, leaky.recipe.names, 1.0, 0)
    guesses = attack(view, Attacker(trial.candidates, trial.population, settings, Resources()))
    rows = trial.scored & trial.attacked(view)
    auc = auc_figures(guesses.scores[rows], trial.member[rows])
    return KnownLeak(**auc.given(), found=auc.leak)


def _seen_by(leaky: View, observer: Observer, sees_others: bool) -> View:
    """Return the server's view, cut down. `sees_others` says whether it has others' updates."""
    if observer == "model":
        return replace(leaky, observer="model", rounds=())
    own = _NAMES[0] if observer == "region" else None
    rounds = [
        replace(seen, updates={n: u for n, u in seen.updates.items() if sees_others or n == own})
        for seen in leaky.rounds
    ]
    return replace(leaky, observer=observer, region=own, rounds=tuple(rounds))


@cache
def leaky_federation(binned: bool) -> tuple[View, list[RegionRows]]:
    """Return the server's view of the control, and its records. It has no protection, and learns
    its members' random labels by heart."""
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
