"""Run `attribute` on a saved run, and score it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks.attribute.attack import hide, infer
from fedpriv.attacks.attribute.result import Attribute, InferredColumn
from fedpriv.attacks.attribute.score import Hits, score_column
from fedpriv.attacks.reconstruction.cells import Comparison, to_cells
from fedpriv.core.arrays import Floats
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture
from fedpriv.core.result import Skipped
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.attacks import AttributeSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import fold
from fedpriv.privacy.randomness import seeded_generator

_FEWEST = 10  # people in each group


@dataclass(frozen=True)
class Groups:
    """Three sets of rows with none in common. Each region has the same part in all three."""

    members: Rows
    others: Rows
    known: Rows  # the attacker's own

    @staticmethod
    def of(regions: Sequence[RegionRows], people: int) -> "Groups":
        generator = seeded_generator("attribute")
        sizes = np.array([min(len(region.train), len(region.test) // 2) for region in regions])
        sizes = np.ceil(sizes * min(1, people / max(1, sizes.sum()))).astype(np.int64)
        parts = []
        for region, size in zip(regions, sizes, strict=True):
            members = region.train.take(generator.permutation(len(region.train))[:size])
            held_out = generator.permutation(len(region.test))
            others, known = held_out[:size], held_out[size : 2 * size]
            parts.append((members, region.test.take(others), region.test.take(known)))
        return Groups(*(Rows.concat(group) for group in zip(*parts, strict=True)))


def measure_attribute(run: SavedRun, settings: AttributeSettings) -> Iterator[Attribute | Skipped]:
    """Yield the result so far after each column, marked `partial` until the last."""
    view, groups = observe(run, "model"), Groups.of(truth.load_regions(run), settings.people)
    if view.final_model is None:
        yield Skipped(observer="model", skipped="The model is encrypted, and there is no key here.")
        return
    if len(groups.members) < min(_FEWEST, settings.people):
        reason = f"It needs at least {2 * _FEWEST} held-out rows to compare the members with."
        yield Skipped(observer="model", skipped=reason)
        return
    blocks = Encoding(view.table_schema).blocks
    comparison = Comparison.from_rows(blocks, groups.known.x)
    wanted = [
        position
        for position, block in enumerate(blocks)
        if settings.column is None or fold(block.name) == fold(settings.column)
    ]
    columns: dict[str, InferredColumn] = {}
    for column in track(wanted, "Inferring columns"):
        hits = _hits(view.recipe.architecture, view.final_model, comparison, column, groups)
        columns[blocks[column].name] = score_column(*hits, columns_tried=len(wanted))
        result = _result(columns, groups)
        yield result if len(columns) == len(wanted) else result.replace(partial=True)


def _hits(
    architecture: Architecture, model: Floats, comparison: Comparison, column: int, groups: Groups
) -> tuple[Hits, Hits]:
    """Return the hits on the members and on the others. The attack is not told who is which."""
    people = Rows.concat([groups.members, groups.others])
    targets = hide(people, comparison.blocks[column])
    guesses = infer(architecture, model, comparison, column, targets, groups.known)
    one = comparison.of_column(column)
    true = to_cells(one.blocks, people.x)[:, 0]
    with_model, imputed = (np.split(one.same(true, guess), 2) for guess in guesses)
    return Hits(with_model[0], imputed[0]), Hits(with_model[1], imputed[1])


def _result(columns: dict[str, InferredColumn], groups: Groups) -> Attribute:
    worst = max(columns, key=lambda name: columns[name].advantage_interval[0])
    note = f"Guessed for {len(groups.members):,} members and as many other people."
    if len(columns) > 1:
        outcome = "leaks most" if columns[worst].leak else "comes closest to leaking"
        note += f" Of {len(columns)} columns this one {outcome}."
    return Attribute(
        **columns[worst].given(),
        observer="model",
        column=worst,
        note=note,
        knowledge="The attacker has the final model, each person's label and other columns, "
        f"and {len(groups.known):,} whole rows of other people.",
        columns=columns,
    )
