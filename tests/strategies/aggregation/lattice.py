"""Take a weighted sum apart by the grids that its terms lie on."""

import math

import numpy as np

from fedpriv.core import ckks, fixed_point


def watch_releases(monkeypatch, kind):
    """The truth to score against: each region's last update, as its mechanism released it."""
    released, release = {}, kind.release

    def watched(region, request, model):
        answer = release(region, request, model)
        if request.query.is_update:
            released[request.region] = answer
        return answer

    monkeypatch.setattr(kind, "release", watched)
    return released


def first_sum(run, key_file=None):
    """The weighted sum of round 1 with every bit that the server, or a key holder, can read."""
    saved = run.round(1)
    if saved.encrypted is None:
        return fixed_point.decode(np.sum(list(saved.masked.values()), axis=0))
    context, size = ckks.load_key(key_file).context, run.recipe.architecture.size
    parts = ckks._load(context, saved.encrypted.ciphertexts, size)
    return np.concatenate([part.decrypt() for part in parts]) - run.round(0).model


def grid(plan):
    return 2.0 ** math.floor(math.log2(plan.update_stddev / 64))


def take_apart(total, plans, weights, tolerance):
    """For each coordinate, the likeliest updates on their grids that add up to `total`."""
    grids = np.array([grid(plan) for plan in plans])
    steps, spreads = grids * weights, np.array([plan.update_stddev for plan in plans]) / grids
    axes = [np.arange(-round(4 * spread), round(4 * spread)) for spread in spreads[1:]]
    others = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    sums = others @ steps[1:]
    order = np.argsort(sums % steps[0])
    others, sums, remainders = others[order], sums[order], sums[order] % steps[0]
    found = np.full((len(total), len(plans)), np.nan)
    for at, value in enumerate(total):
        fit = slice(*np.searchsorted(remainders, value % steps[0] + np.array([-1, 1]) * tolerance))
        cells = np.column_stack([np.rint((value - sums[fit]) / steps[0]), others[fit]])
        if len(cells):
            found[at] = cells[((cells / spreads) ** 2).sum(axis=1).argmin()] * grids
    return found


def recovered(total, run, released, names, tolerance):
    """The share of coordinates in which the updates of all `names` come out exactly."""
    plans = [run.recipe.plan(name) for name in names]
    weights = np.array([run.round(1).weights[name] for name in names])
    found = take_apart(total, plans, weights, tolerance)
    return (found == np.column_stack([released[name] for name in names])).all(axis=1).mean()
