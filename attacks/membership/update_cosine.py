"""A member's gradient points along the update that it is part of.

The mean cosine over rounds, as in Li et al., "Effective Passive Membership Inference Attacks in
Federated Learning Against Overparameterized Models".
"""

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.membership.gradients import errors_above_first, gradient_norms
from fedpriv.attacks.membership.interface import Attacker, Guesses, Records, require_rounds
from fedpriv.attacks.membership.releases import Release, release_series
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture
from fedpriv.core.view import View
from fedpriv.models.dense.network import layers

OBSERVERS = USUAL = ("server", "region")

_ROWS_AT_ONCE = 4096


def attack(view: View, attacker: Attacker) -> Guesses:
    require_rounds(view)
    candidates, listed = attacker.candidates, attacker.candidates.by_region(view.recipe)
    total, rounds = np.zeros(len(candidates)), np.zeros(len(candidates))
    releases = [release for series in release_series(view) for release in series]
    for release in track(releases, "Cosines"):
        for name in release.weights.keys() & listed.keys():
            for rows in np.array_split(listed[name], 1 + len(listed[name]) // _ROWS_AT_ONCE):
                found = cosines(view.recipe.architecture, release, candidates.take(rows))
                total[rows] += found.numpy()
                rounds[rows] += 1
    return Guesses(total / np.maximum(rounds, 1))


def cosines(architecture: Architecture, release: Release, records: Records) -> Tensor:
    """Between each record's descent direction at the global model, and the update."""
    model, update = torch.tensor(release.before), torch.tensor(release.update)
    x, y = torch.from_numpy(records.x), torch.from_numpy(records.y)
    level = torch.nn.functional.linear(x, *layers(architecture, model)[0])
    errors, values = errors_above_first(architecture, model, level, y)
    if values:
        errors[0] *= values[0].sign()
    inputs = [x, *values]
    products = [
        (error * torch.nn.functional.linear(each, *move)).sum(dim=1)
        for error, each, move in zip(errors, inputs, layers(architecture, update), strict=True)
    ]
    lengths = gradient_norms(errors, [each.square().sum(dim=1) + 1 for each in inputs])
    return torch.nan_to_num(-torch.stack(products).sum(dim=0) / lengths / update.norm(), 0, 0, 0)
