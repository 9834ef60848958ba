"""Score rebuilt rows against the true ones, beside the best guess that uses no update."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks.reconstruction.attack import Reconstruction
from fedpriv.attacks.reconstruction.cells import Comparison, draw, match, typical_rows
from fedpriv.attacks.results import InversionScores, RebuiltColumn
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.result import Interval, student_margin
from fedpriv.core.rows import Rows

_CONFIDENT = 0.8  # the confidence from which the attacker would rely on a cell
_BASELINE_DRAWS = 4


@dataclass(frozen=True)
class BatchScore:
    """Arrays have one line for each true row. One that got no guess is wrong in every cell."""

    partners: Ints  # the guess paired with each true row, or -1
    right: Bools
    confident: Bools
    label_right: Bools
    baselines: dict[str, Bools]  # as `right`, with the lines of several draws


def score_batch(
    comparison: Comparison,
    true: Rows,
    rebuilt: Reconstruction,
    others: Rows,
    generator: np.random.Generator,
) -> BatchScore:
    """Return which cells are right. The baselines guess as many rows, from `others`."""
    partners, right = match(comparison, true.x, rebuilt.x)
    paired, count = partners >= 0, len(rebuilt.x)
    guesses = {
        "other_rows": [draw(others, count, generator).x for _ in range(_BASELINE_DRAWS)],
        "typical_rows": [typical_rows(comparison, others, count, generator).x],
    }
    baselines = {
        name: np.concatenate([match(comparison, true.x, x)[1] for x in draws])
        for name, draws in guesses.items()
    }
    confident = (rebuilt.confidence[partners, : right.shape[1]] >= _CONFIDENT) & paired[:, None]
    label_right = (np.abs(rebuilt.y[partners] - true.y) <= comparison.of_target) & paired
    return BatchScore(partners, right, confident, label_right, baselines)


def summarise(scores: Sequence[BatchScore], columns: Sequence[str]) -> InversionScores:
    """Means over the batches, each with its 95% interval."""
    cells = np.array([score.right.mean(axis=0) for score in scores])
    guesses = {
        name: np.array([score.baselines[name].mean(axis=0) for score in scores])
        for name in scores[0].baselines
    }
    baseline = max(guesses.values(), key=np.mean)
    whole_rows = [
        np.mean([score.baselines[name].all(axis=1).mean() for score in scores]) for name in guesses
    ]
    confident = np.concatenate([score.right[score.confident] for score in scores])
    right, guessed, gain = (each.mean(axis=1) for each in (cells, baseline, cells - baseline))
    rows = np.array([score.right.all(axis=1).mean() for score in scores])
    labels = np.array([score.label_right.mean() for score in scores])
    return InversionScores(
        cell_accuracy=right.mean(),
        cell_accuracy_interval=interval(right),
        row_accuracy=rows.mean(),
        row_accuracy_interval=interval(rows),
        label_accuracy=labels.mean(),
        label_accuracy_interval=interval(labels),
        baseline_accuracy=guessed.mean(),
        baseline_accuracy_interval=interval(guessed),
        baseline_row_accuracy=float(max(whole_rows)),
        baselines={name: values.mean() for name, values in guesses.items()},
        advantage=gain.mean(),
        advantage_interval=interval(gain, lowest=-1.0),
        confident_share=len(confident) / sum(score.right.size for score in scores),
        confident_accuracy=confident.mean() if len(confident) else None,
        columns={
            name: RebuiltColumn(
                accuracy=own.mean(), accuracy_interval=interval(own), baseline_accuracy=base.mean()
            )
            for name, own, base in zip(columns, cells.T, baseline.T, strict=True)
        },
    )


def interval(sample: Doubles, lowest: float = 0.0) -> Interval:
    """Return Student's 95% interval of the mean. A single value says nothing about the spread."""
    mean, count = float(sample.mean()), len(sample)
    margin = student_margin(float(sample.std(ddof=1)), count) if count > 1 else np.inf
    return max(lowest, mean - margin), min(1.0, mean + margin)
