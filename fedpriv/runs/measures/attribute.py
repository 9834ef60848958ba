"""Run `attribute` on a saved run. Only what the model adds for members beyond others is a leak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.attribute.attack import hide, infer
from fedpriv.attacks.reconstruction.cells import Comparison, to_cells
from fedpriv.attacks.results import Attribute, InferredColumn
from fedpriv.core.arrays import Bools
from fedpriv.core.intervals import wilson
from fedpriv.core.progress import track
from fedpriv.core.result import Interval
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import AttributeSettings
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import fold
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

_FEWEST = 10  # people in each group


@dataclass(frozen=True)
class Hits:
    """For each person of a group, whether the guess was right."""

    with_model: Bools
    imputed: Bools

    @property
    def gain(self) -> tuple[float, float]:
        """The mean of what the model adds, and that mean's variance."""
        gains = self.with_model.astype(np.float64) - self.imputed
        # Half a person on either side keeps the interval honest when few guesses differ.
        padded = (np.abs(gains).sum() + 1) / (len(gains) + 2)
        return float(gains.mean()), float(max(0, padded - gains.mean() ** 2) / len(gains))


def score_column(members: Hits, others: Hits, columns_tried: int) -> InferredColumn:
    """Return a column's figures. The advantage's interval holds for all columns tried together."""
    (inside, inside_variance), (outside, outside_variance) = members.gain, others.gain
    # An attacker can ignore a model that misleads, so harm to either group counts as nothing.
    advantage = max(inside, 0.0) - max(outside, 0.0)
    margin = float(ndtri(1 - 0.025 / columns_tried)) * (inside_variance + outside_variance) ** 0.5
    return InferredColumn(
        member_accuracy=members.with_model.mean(),
        member_accuracy_interval=_wilson(members.with_model),
        non_member_accuracy=others.with_model.mean(),
        non_member_accuracy_interval=_wilson(others.with_model),
        baseline_accuracy=members.imputed.mean(),
        baseline_accuracy_interval=_wilson(members.imputed),
        non_member_baseline_accuracy=others.imputed.mean(),
        non_member_baseline_accuracy_interval=_wilson(others.imputed),
        advantage=advantage,
        advantage_interval=(max(-1.0, advantage - margin), min(1.0, advantage + margin)),
        leak=advantage > margin,
    )


def _wilson(hits: Bools) -> Interval:
    return wilson(hits.mean(), len(hits)).ends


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
