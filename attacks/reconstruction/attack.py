"""Rebuild the rows behind an observed update, by the method that the update allows.

- Row space: without noise, and with fewer rows than the first layer has units and live inputs, that
  layer's update spans the rows. The valid rows in the span are kept if their gradients add up.
- Subset sums: without noise, a few rows' residuals join the histograms of an `additive` update.
- Gradient matching: otherwise without noise. Restarts vote, and the vote gets a second pass.
- Unrolled matching: over one region's local steps, that pass differentiates through them. In a
  sum over regions they are not unrolled, and one model midway stands in.
- Posterior sampling: under noise. Where the noise drowns the update, it gives the blind guess.
- Prior alone: for an update that is zero or not finite.
"""

import contextlib
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch.linalg import LinAlgError  # type: ignore[attr-defined]

from fedpriv.attacks.reconstruction import cells, matching, subset_sums
from fedpriv.attacks.reconstruction.cells import Answer, Comparison, agreement, draw, pool
from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.attacks.reconstruction.problem import Problem
from fedpriv.attacks.reconstruction.sampling import sample
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import InversionSettings

Method = Literal[
    "row space",
    "subset sums",
    "gradient matching",
    "unrolled matching",
    "posterior sampling",
    "rare bin",
    "prior alone",
]

_DROWNED = 0.02  # the noise level from which gradient matching finds nothing to start from


@dataclass(frozen=True)
class Reconstruction:
    x: Floats
    y: Ints
    confidence: Doubles  # for each cell, from 0 to 1, worked out without the truth
    method: Method


def invert(
    observation: Observation,
    known: Rows,
    settings: InversionSettings,
    generator: np.random.Generator,
) -> Reconstruction:
    """Return the rebuilt rows. `known` is the prior: others' rows, or made up from the schema."""
    if observation.is_informative:
        # A model that has diverged overflows float32 here as well.
        with contextlib.suppress(LinAlgError), np.errstate(all="ignore"):
            problem = Problem(observation, known)
            rebuilt = (_sampled if problem.is_noisy else _matched)(problem, settings, generator)
            if np.isfinite(rebuilt.x).all():
                return rebuilt
    comparison = Comparison.from_rows(observation.blocks, known.x)
    x, y, count = cells.typical_rows(comparison, known, observation.rows, generator)
    return Reconstruction(x, y, np.zeros((count, len(observation.blocks))), "prior alone")


def _matched(
    problem: Problem, settings: InversionSettings, generator: np.random.Generator
) -> Reconstruction:
    if joined := subset_sums.join(problem):
        sure = np.outer(joined.sure, np.ones(len(problem.observation.blocks)))
        return Reconstruction(joined.x, joined.y, sure, "subset sums")
    hint = matching.from_row_space(problem)
    if hint is not None and hint.is_complete:
        x, y, named = matching.ranked(problem, hint.x, hint.residuals)
        if len(x) >= named:
            sure = np.ones((named, len(problem.observation.blocks)))
            sure[len(x) - hint.faint :] = 0
            return Reconstruction(x[:named], y[:named], sure, "row space")
    starts = matching.starts(problem, settings.restarts, hint, generator)
    # Over several steps the restarts see one stand-in model, so the second pass does more.
    half, unrolls = math.ceil(settings.iterations / 2), matching.stages(problem) > 1
    first, second = (half, settings.iterations) if unrolls else (settings.iterations, half)
    guesses = matching.run_restarts(problem, starts, first)
    answers = [matching.answer_of(problem, guess) for guess in guesses]
    pooled = pool(problem.comparison, answers, min(answers[0].named, problem.slots))
    refined = matching.refine(problem, pooled, second, generator)
    improved = bool(refined.distances < guesses[0].distances)
    x, y, named = matching.answer_of(problem, refined) if improved else answers[0]
    confidence = agreement(problem.comparison, x[:named], answers)
    method: Method = "unrolled matching" if improved and unrolls else "gradient matching"
    return Reconstruction(x[:named], y[:named], confidence, method)


def _sampled(
    problem: Problem, settings: InversionSettings, generator: np.random.Generator
) -> Reconstruction:
    if problem.targets[0].noise_level < _DROWNED:
        starts = matching.starts(problem, settings.restarts, None, generator)
        guesses = matching.run_restarts(problem, starts, math.ceil(settings.iterations / 2))
        chains = [matching.answer_of(problem, guess) for guess in guesses]
        sweeps = math.ceil(settings.iterations / 5)
    else:  # the posterior is close to the prior, so that a draw from the prior is a good start
        drawn = (draw(problem.known, problem.slots, generator) for _ in range(settings.restarts))
        chains = [Answer(rows.x, rows.y, problem.observation.rows) for rows in drawn]
        sweeps = math.ceil(settings.iterations / 10)
    states = sample(problem, chains, sweeps, int(generator.integers(2**31)))
    count = max(1, round(float(np.median([state.named for state in states]))))
    x, y, _ = pool(problem.comparison, states, count)
    return Reconstruction(x, y, agreement(problem.comparison, x, states), "posterior sampling")
