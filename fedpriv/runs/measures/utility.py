"""How well the models predict the held-out rows. The simulator scores them; no region reports."""

import numpy as np

from fedpriv.core.files import Json
from fedpriv.core.rows import Rows
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import global_models
from fedpriv.core.stored.run import SavedRun
from fedpriv.models.registry import model_for


def utility(run: SavedRun) -> Json:
    """Of the final model, overall and per region, and of each round's model on all regions."""
    regions = [truth.load_region(run, name) for name in truth.known_regions(run)]
    models = global_models(run) if regions else []
    if not models:
        return {"accuracy": None, "f1": None, "auc": None, "majority_accuracy": None}
    model, test = model_for(run.recipe.architecture), Rows.concat([r.test for r in regions])
    task, final = model.task, model.outputs(models[-1], test.x)
    curve = [task.metrics(task.statistics(model.outputs(w, test.x), test.y)) for w in models]
    constant = task.best_constant(np.concatenate([region.train.y for region in regions]))
    ends = np.cumsum([len(region.test) for region in regions])
    return {
        **task.evaluate(final, test.y, constant),
        "regions": {
            region.name: task.evaluate(part, region.test.y, constant)
            for region, part in zip(regions, np.split(final, ends[:-1]), strict=True)
            if len(part)
        },
        "by_round": {name: [metrics[name] for metrics in curve] for name in curve[0]},
    }
