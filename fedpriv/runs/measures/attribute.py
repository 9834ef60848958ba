"""Run `attribute` on a saved run, and score it."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.attribute.attack import hide, infer
from fedpriv.attacks.attribute.score import Hits, score_column
from fedpriv.attacks.reconstruction.cells import Comparison, to_cells
from fedpriv.attacks.results import Attribute, InferredColumn
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import AttributeSettings
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import fold
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

_FEWEST = 10  # people in each group


def measure_attribute(run: SavedRun, settings: AttributeSettings) -> Iterator[Attribute]:
    """Yield the result so far after each column, marked `partial` until the last."""
    view = observe(run, "model")
    members, others, known = _groups(truth.load_regions(run), settings.people)
    if (model := view.final_model) is None:
        raise CannotAttack("The model is encrypted, and there is no key here.")
    if len(members) < min(_FEWEST, settings.people):
        needed = 2 * _FEWEST
        raise CannotAttack(f"It needs at least {needed} held-out rows to compare the members with.")
    people = Rows.concat([members, others])  # the attack is not told who is which
    blocks = Encoding(view.table_schema).blocks
    comparison = Comparison.from_rows(blocks, known.x)
    wanted = [
        position
        for position, block in enumerate(blocks)
        if settings.column is None or fold(block.name) == fold(settings.column)
    ]
    columns: dict[str, InferredColumn] = {}
    for column in track(wanted, "Inferring columns"):
        targets, one = hide(people, blocks[column]), comparison.of_column(column)
        guesses = infer(view.recipe.architecture, model, comparison, column, targets, known)
        true = to_cells(one.blocks, people.x)[:, 0]
        inside, outside = map(Hits, *(np.split(one.same(true, guess), 2) for guess in guesses))
        columns[blocks[column].name] = score_column(inside, outside, columns_tried=len(wanted))
        result = _result(columns, len(members), len(known))
        yield result if len(columns) == len(wanted) else result.replace(partial=True)


def _groups(regions: Sequence[RegionRows], people: int) -> list[Rows]:
    """Return members, others and the attacker's own rows. A region has the same part in each."""
    generator = seeded_generator("attribute")
    sizes = np.array([min(len(region.train), len(region.test) // 2) for region in regions])
    sizes = np.ceil(sizes * min(1, people / max(1, sizes.sum()))).astype(np.int64)
    parts = []
    for region, size in zip(regions, sizes, strict=True):
        members = region.train.take(generator.permutation(len(region.train))[:size])
        held_out = generator.permutation(len(region.test))
        others, known = held_out[:size], held_out[size : 2 * size]
        parts.append((members, region.test.take(others), region.test.take(known)))
    return [Rows.concat(group) for group in zip(*parts, strict=True)]


def _result(columns: dict[str, InferredColumn], members: int, known: int) -> Attribute:
    worst = max(columns, key=lambda name: columns[name].advantage_interval[0])
    note = f"Guessed for {members:,} members and as many other people."
    if len(columns) > 1:
        outcome = "leaks most" if columns[worst].leak else "comes closest to leaking"
        note += f" Of {len(columns)} columns this one {outcome}."
    return Attribute(
        **columns[worst].given(),
        observer="model",
        column=worst,
        note=note,
        knowledge="The attacker has the final model, each person's label and other columns, "
        f"and {known:,} whole rows of other people.",
        columns=columns,
    )
