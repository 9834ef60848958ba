"""A member's gradient points along the update that it is part of.

The mean cosine over rounds, as in Li et al., "Effective Passive Membership Inference Attacks in
Federated Learning Against Overparameterized Models".
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fedpriv.attacks.gradients import backprops_above_first, ghost_norms, layers
from fedpriv.attacks.membership.interface import Attacker, Examples, Guesses, Release, listed_series
from fedpriv.attacks.membership.regression import binned, module
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture
from fedpriv.core.view import View

_ROWS_AT_ONCE = 4096


def attack(view: View, attacker: Attacker) -> Guesses:
    recipe, candidates = view.recipe, attacker.candidates
    total, rounds = np.zeros(len(candidates)), np.zeros(len(candidates))
    releases = [release for series, _ in listed_series(view, attacker) for release in series]
    for release in track([each for each in releases if not binned.holds_counts(each)], "Cosines"):
        listed = candidates.positions_in(recipe, release.weights)
        rounds[listed] += 1
        for start in range(0, len(listed), _ROWS_AT_ONCE):
            rows = listed[start : start + _ROWS_AT_ONCE]
            if recipe.architecture.kind == "dense":
                total[rows] += cosines(recipe.architecture, release, candidates.take(rows)).numpy()
            else:
                method = binned if recipe.architecture.binning else module
                total[rows] += method.cosines(recipe, release, candidates.take(rows))
    return Guesses(total / np.maximum(rounds, 1))


def cosines(architecture: Architecture, release: Release, records: Examples) -> Tensor:
    """Return the cosine of the update with each record's descent direction at the global model."""
    (first, *above), moves = (layers(architecture, w) for w in (release.before, release.update))
    x, y = torch.from_numpy(records.x), torch.from_numpy(records.y)
    backprops, values = backprops_above_first(above, linear(x, *first), y)
    if values:
        backprops[0] *= values[0].sign()
    products = [
        (backprop * linear(each, *move)).sum(dim=1)
        for backprop, each, move in zip(backprops, [x, *values], moves, strict=True)
    ]
    norms = ghost_norms(backprops, values, x.square().sum(dim=1) + 1)
    length = torch.tensor(release.update).norm()
    return torch.nan_to_num(-torch.stack(products).sum(dim=0) / norms / length, 0, 0, 0)
