"""How well the models predict the held-out rows. The simulator scores them; no region reports."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.files import Json
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import global_models
from fedpriv.core.stored.run import SavedRun
from fedpriv.models.dense.network import logits, probabilities


def utility(run: SavedRun) -> Json:
    """Of the final model, overall and per region, and of each round's model on all regions."""
    regions = [truth.load_region(run, name) for name in truth.known_regions(run)]
    models = global_models(run) if regions else []
    if not models:
        return {"accuracy": None, "f1": None, "auc": None, "majority_accuracy": None}
    architecture = run.recipe.architecture
    test = Rows.concat([region.test for region in regions])
    curve = [logits(architecture, model, test.x).argmax(axis=1) for model in models]
    final = probabilities(architecture, models[-1], test.x)
    majority = _majority_class(regions)
    ends = np.cumsum([len(region.test) for region in regions])
    return {
        **_scores(test.y, final, majority),
        "regions": {
            region.name: _scores(region.test.y, part, majority)
            for region, part in zip(regions, np.split(final, ends[:-1]), strict=True)
            if len(part)
        },
        "by_round": {
            "accuracy": [float(np.mean(guess == test.y)) for guess in curve],
            "f1": [f1(test.y, guess, architecture.classes) for guess in curve],
        },
    }


def f1(y: Ints, guess: Ints, classes: int) -> float:
    """Of the positive class; with more than two classes, the mean over those that occur."""
    hits = np.bincount(y[y == guess], minlength=classes)
    totals = np.bincount(y, minlength=classes) + np.bincount(guess, minlength=classes)
    scores = 2 * hits / np.maximum(totals, 1)
    return float(scores[1] if classes == 2 else scores[totals > 0].mean())


def _scores(y: Ints, chances: Floats, majority: int) -> Json:
    from sklearn.metrics import roc_auc_score

    guess, classes = chances.argmax(axis=1), chances.shape[1]
    present = np.unique(y)
    scored = [] if len(present) < 2 or not np.isfinite(chances).all() else present.tolist()
    aucs = [roc_auc_score(y == k, chances[:, k]) for k in scored if classes > 2 or k == 1]
    return {
        "accuracy": float(np.mean(guess == y)),
        "f1": f1(y, guess, classes),
        "auc": float(np.mean(aucs)) if aucs else None,
        "majority_accuracy": float(np.mean(y == majority)),
    }


def _majority_class(regions: Sequence[RegionRows]) -> int:
    return int(np.bincount(np.concatenate([region.train.y for region in regions])).argmax())
