"""A member's gradient points along the update that it is part of.

The mean cosine over rounds, as in Li et al., "Effective Passive Membership Inference Attacks in
Federated Learning Against Overparameterized Models".
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fedpriv.attacks.gradients import backprops_above_first, ghost_norms, layers
from fedpriv.attacks.membership.interface import (
    Attacker,
    Examples,
    Guesses,
    Release,
    release_series,
    require_rounds,
)
from fedpriv.attacks.membership.regression import module
from fedpriv.attacks.membership.regression.binned import cosine_scores
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture
from fedpriv.core.view import View

_ROWS_AT_ONCE = 4096


def attack(view: View, attacker: Attacker) -> Guesses:
    require_rounds(view)
    if view.recipe.architecture.binning:
        return Guesses(cosine_scores(view, attacker))
    candidates, listed = attacker.candidates, attacker.candidates.by_region(view.recipe)
    total, rounds = np.zeros(len(candidates)), np.zeros(len(candidates))
    releases = [release for series in release_series(view) for release in series]
    for release in track(releases, "Cosines"):
        for name in release.weights.keys() & listed.keys():
            for rows in np.array_split(listed[name], 1 + len(listed[name]) // _ROWS_AT_ONCE):
                records, architecture = candidates.take(rows), view.recipe.architecture
                if architecture.module:
                    total[rows] += module.cosines(view.recipe, release, records)
                else:
                    total[rows] += cosines(architecture, release, records).numpy()
                rounds[rows] += 1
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
