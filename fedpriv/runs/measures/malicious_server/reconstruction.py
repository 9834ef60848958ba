"""Run `trap_reconstruction` on replays, and count the rows that came back."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access
from fedpriv.attacks.active.reconstruction import read_column, rebuild, require_countable
from fedpriv.attacks.membership.interface import Examples
from fedpriv.attacks.results import HiddenColumn, TrapReconstruction
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.intervals import share_interval
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import fold
from fedpriv.models.binned.bins import bins_of
from fedpriv.runs.measures.malicious_server.replays import (
    access_to,
    simulated_regions,
    what_it_sees,
)
from fedpriv.store.run import SavedRun

_NAMED, _FEWEST_NAMED = 500, 20  # members whose hidden column is read
_EXACT = 1e-4  # in the inputs' units, where a number's range is 2: single precision's rounding
_TARGET_WITHIN = 0.01  # of a continuous target's range
_WITHIN_BINS = "A number counts as right if it lies in the right one of the model's bins."


def measure_trap_reconstruction(run: SavedRun, settings: Settings) -> Iterator[TrapReconstruction]:
    recipe, regions = run.recipe, simulated_regions(run)
    access = access_to(recipe, run.manifest.table_schema, regions, settings, settings.seed)
    require_countable(access)
    attacked = [region for region in regions if access.rounds(region.name)]
    attacked.sort(key=lambda region: len(region.train))
    if not any(len(region.test) for region in attacked):
        raise CannotAttack("There are no held-out records to compare with.")
    if not (control := _without_noise(access, attacked[-1], settings)):
        raise CannotAttack(
            "Even without noise the traps rebuilt no row: the rounds are too few, "
            "or the categories do not set single rows apart."
        )
    by_name, found = {region.name: region for region in regions}, []
    # Under shared noise one sum is all that the server gets in a round.
    for region in track(attacked[: 1 if recipe.regions[0].summed else None], "Setting traps"):
        rows = rebuild(access, region.name, access.rounds(region.name))
        summed = [by_name[name] for name in access.summed_with(region.name)]
        train = Rows.concat([each.train for each in summed])
        test = Rows.concat([each.test for each in summed])
        guessed, *sides = (_as_compared(access, each.x, each.y) for each in (rows, train, test))
        returned = (occurs_in(side, guessed) for side in sides)
        found.append((occurs_in(guessed, sides[0]), rows.sure, *returned))
    right, sure, members, outsiders = map(np.concatenate, zip(*found, strict=True))
    per_person = recipe.regions[0].rows_per_person
    hidden, note = _hidden_column(access, attacked[0], settings.attribute.column)
    yield TrapReconstruction(
        observer="malicious_server",
        members=len(members),
        rows_returned=len(right),
        rows_right=int(right.sum()),
        sure_rows=int(sure.sum()),
        sure_right=int((right & sure).sum()),
        member_share=float(members.mean()),
        member_share_interval=share_interval(members.mean(), len(members) / per_person),
        chance_share=float(outsiders.mean()),
        chance_share_interval=share_interval(outsiders.mean(), len(outsiders) / per_person),
        control_rows=control,
        hidden_column=hidden,
        knowledge=f"The attacker chooses the weights of every round, and sees "
        f"{what_it_sees(recipe)}. To rebuild rows it needs the schema alone. To read a hidden "
        "column, in replays of their own, it knows each person's class and other categories.",
        note=f"{_WITHIN_BINS} {note}".strip() if recipe.architecture.binning else note,
    )


def _without_noise(access: Access, region: RegionRows, settings: Settings) -> int:
    """Return how many rows come back right from one region that has no protection."""
    shared = dict.fromkeys(("clip_norm", "summed", "colluders"))
    plan = access.recipe.plan(region.name)
    plan = plan.replace(mechanism="none", noise_multiplier=0.0, share=1.0, **shared)
    recipe = access.recipe.replace(regions=[plan], schedule=[(0,)] * access.rounds(region.name))
    bare = access_to(recipe, access.schema, [region], settings, settings.seed)
    rows = rebuild(bare, region.name, recipe.rounds)
    guessed, true = (_as_compared(bare, each.x, each.y) for each in (rows, region.train))
    return int((occurs_in(guessed, true) & rows.sure).sum())


def _hidden_column(
    access: Access, region: RegionRows, column: str | None
) -> tuple[HiddenColumn | None, str]:
    """Return how well a column is read, or why not. By default it is the one with most values."""
    blocks = [
        block
        for block in Encoding(access.schema).blocks
        if block.kind == "category" and (column is None or fold(block.name) == fold(column))
    ]
    if not blocks:
        return None, "No hidden column was read: the traps read only a column of categories."
    most = _NAMED // 4 if access.weighted else _NAMED  # then no two rounds can be run as one
    if (count := min(most, len(region.train), len(region.test))) < _FEWEST_NAMED:
        return None, "No hidden column was read: the smallest region has too few people."
    hidden = max(blocks, key=lambda block: len(block.categories))
    people = Rows.concat([region.train.take(slice(count)), region.test.take(slice(count))])
    # In turn, so that members and outsiders meet the same replays.
    people = people.take(np.arange(2 * count).reshape(2, count).T.ravel())
    known, values = people.x.copy(), people.x[:, hidden.start : hidden.stop].argmax(axis=1)
    known[:, hidden.start : hidden.stop] = 0
    named = Examples(known, people.y, np.zeros(2 * count, np.int64))
    right = read_column(access, region.name, named, hidden.name) == values
    members, outsiders = right.reshape(count, 2).mean(axis=0).tolist()
    independent = count / access.recipe.regions[0].rows_per_person
    found = HiddenColumn(
        column=hidden.name,
        people=count,
        member_accuracy=members,
        member_accuracy_interval=share_interval(members, independent),
        non_member_accuracy=outsiders,
        non_member_accuracy_interval=share_interval(outsiders, independent),
        baseline_accuracy=float(np.bincount(values[::2]).max() / count),
    )
    return found, ""


def _as_compared(access: Access, x: Floats, y: Ints) -> Doubles:
    """Return rows as numbers that agree within `_EXACT` if the rows count as the same.

    Clipping keeps only the sign of a residual, so then a continuous target is left out.
    """
    architecture, target = access.recipe.architecture, y.astype(np.float64)
    if architecture.amounts:
        fraction = (y * STEP / OUTPUT_LIMIT).clip(-1, 1) / 2
        target = fraction * _EXACT / _TARGET_WITHIN * (access.recipe.regions[0].clip_norm is None)
    if not architecture.binning:
        return np.column_stack([x, target])
    columns = architecture.binning.columns[: len(access.schema.features)]
    return np.column_stack([bins_of(columns, x), target])


def occurs_in(rows: Doubles, others: Doubles) -> Bools:
    """Return which rows equal one of the others."""
    if not len(rows) or not len(others):
        return np.zeros(len(rows), bool)
    distances, _ = KDTree(others).query(rows, p=np.inf, distance_upper_bound=_EXACT)
    return np.asarray(np.isfinite(distances))
