"""Membership traps in `additive` and `wide_deep`: a whole model for one person.

The model is certain of the person's class everywhere but in the person's own bins. Its counts say
that all rows lie in those bins, so that the person's gradient falls on the bias, and the others'
mostly elsewhere. What they still add is predicted from the list, or measured in half of the rounds.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active import traps
from fedpriv.attacks.active.interface import Access, pull
from fedpriv.attacks.membership.interface import Attacker, groups_of
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.models.binned.bins import bins_of, spans
from fedpriv.models.binned.lookup import one_hot
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.dense.network import layers
from fedpriv.models.registry import model_for

_CERTAIN = 20.0  # a logit so large that a residual is 0 or 1
_COUNTED = 50.0  # the largest total of the counts, against which the counts' own noise weighs least
_SAMPLED = 600  # records of the list that stand for the spread of all


def cost(access: Access, region: str) -> tuple[float, int]:
    """Return the work of one replay, and how many people it tests."""
    architecture, plan = access.recipe.architecture, access.recipe.plan(region)
    if not access.is_one_sum(region):
        raise CannotAttack(
            "Traps in a binned model need rounds of one step on all rows, unweighted."
        )
    if architecture.task == "regression" and plan.clip_norm is None:
        raise CannotAttack("Without clipping, no binned regression model sets one person apart.")
    if access.rounds(region) < 2:
        raise CannotAttack("Traps in a binned model need two training rounds.")
    assert architecture.binning
    rows = sum(access.recipe.plan(name).rows for name in access.summed_with(region))
    bins, columns = architecture.binning.bins, len(architecture.binning.columns)
    return 1e8 + 200 * rows * columns + bins**2 * (_SAMPLED + bins) / 10, 1


def test(
    access: Access, attacker: Attacker, region: str, named: Ints, most: int
) -> tuple[Ints, Doubles]:
    """Return up to `most` of the named people, and their scores: positive for a member."""
    recipe, candidates = access.recipe, attacker.candidates
    model, plan, rounds = model_for(recipe.architecture), recipe.plan(region), access.rounds(region)
    assert isinstance(model, BinnedModel)
    listed = candidates.positions_in(recipe, access.summed_with(region))
    bins, y = bins_of(model.binning.columns, candidates.x[listed]), candidates.y[listed]
    cell, named = groups_of(bins), np.searchsorted(listed, named)
    copies = np.bincount(cell)[cell]
    named = named[np.argsort(copies[named], kind="stable")][:most]
    prior = float(attacker.member_fraction(recipe)[candidates.region[listed]].mean())
    known = attacker.settings.known_share
    noise_variance = (access.stddev(region) / pull(plan)) ** 2 / rounds
    # The variance of each listed record's weight, with the members that it stands for.
    doubt = (prior * (1 - prior) + prior * (1 - known) / known**2) * max(1, len(y) / _SAMPLED)

    def gradients(weights: Floats, rows: Ints) -> Doubles:
        """Return (row, output, input) for the wide part, clipped."""
        targets = model.targets(weights, y[rows])
        residuals = model.lookup(weights).backprops(bins[rows], targets, plan.clip_norm)[0]
        matrix = model.basis(weights).wide.matrix
        inputs = one_hot(bins[rows], matrix.shape[0]) @ matrix.toarray()
        return np.asarray(residuals[:, :, None] * inputs[:, None, :])

    def ask(weights: Floats, count: int) -> Doubles:
        update = access.ask(region, weights, count)
        return traps.first_layer(recipe.architecture, update) / pull(plan)

    scores = []
    for person in track(named.tolist(), "Setting traps"):
        on, off = _models(model, bins[person], int(y[person]))
        own = gradients(on, np.array([person]))[0]
        along = own[:, -1] / np.linalg.norm(own[:, -1])  # the one direction of outputs that is read
        signal, variance = along @ own, np.inf
        if noise_variance:
            others = along @ gradients(on, np.flatnonzero(cell != cell[person])[:_SAMPLED])
            covariance = doubt * others.T @ others + noise_variance * np.eye(len(signal))
            reader = cho_solve(cho_factor(covariance), signal)
            variance = 1 / (reader @ signal)
        change = signal - along @ gradients(off, np.array([person]))[0]
        if variance < 4 * noise_variance / (change @ change):
            sums = model.lookup(on).sums(bins, model.targets(on, y), plan.clip_norm)[0]
            expected = prior / known * (model.basis(on).wide.transposed @ sums) @ along
            excess = reader @ (along @ ask(on, rounds) - expected) * variance + prior / known
        else:
            difference = ask(on, rounds - rounds // 2) - ask(off, rounds // 2)
            variance = 4 * noise_variance / (change @ change)
            excess = along @ difference @ change / (change @ change) - (copies[person] - 1) * prior
        scores.append((excess - 0.5) / (variance + copies[person] / 4))
    return listed[named], np.array(scores)


def _models(model: BinnedModel, bins: Ints, y: int) -> tuple[Floats, Floats]:
    """Return the weights with the trap for a person's bins, and the same without it."""
    on, binning = np.zeros(model.size, np.float32), model.binning
    counts = on[model.architecture.trained :]
    counts[bins[:-1]], counts[binning.bins :] = _COUNTED, _COUNTED / binning.target_bins
    (weight, bias), *deep = layers(model.architecture, on)
    for _, unit_bias in deep[:1]:
        unit_bias[:] = -_CERTAIN
    basis, output = model.basis(on), y if model.task.has_classes else 0
    matrix = basis.wide.matrix.toarray() * basis.gain
    for column, span, own in zip(binning.columns, spans(binning.columns), bins, strict=False):
        wanted, block = 2 * _CERTAIN * (np.arange(span.start, span.stop) != own), matrix[span, span]
        if column.edges is None and not (binning.regions and column is binning.columns[-1]):
            weight[output, span] = wanted / block.diagonal()
        else:
            weight[output, span] = np.linalg.lstsq(block - matrix[own, span], wanted)[0]
    level = float(matrix[bins].sum(axis=0)[:-1] @ weight[output])
    bias[output] = (-_CERTAIN - level) / matrix[-1, -1]
    off = on.copy()
    layers(model.architecture, off)[0][1][output] += 2 * _CERTAIN / matrix[-1, -1]
    return on, off
