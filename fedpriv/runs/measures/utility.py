"""How well the models predict the held-out rows. The simulator scores them; no region reports."""

import numpy as np

from fedpriv.core.rows import Rows
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import global_models
from fedpriv.core.stored.run import SavedRun
from fedpriv.models.registry import model_for
from fedpriv.runs.results import Utility


def utility(run: SavedRun) -> Utility:
    """Return the final model's metrics, overall and by region, and each round's on all regions."""
    regions = [truth.load_region(run, name) for name in truth.known_regions(run)]
    tested = [region for region in regions if len(region.test)]
    rounds = global_models(run) if tested else []
    if not rounds:
        return Utility(accuracy=None, f1=None, auc=None, majority_accuracy=None)
    model, test = model_for(run.recipe.architecture), Rows.concat([r.test for r in tested])
    task, final = model.task, model.outputs(rounds[-1], test.x)
    curve = [task.metrics(task.statistics(o, test.y)) for o in model.outputs_of(rounds, test.x)]
    constant = task.best_constant(np.concatenate([region.train.y for region in regions]))
    parts = np.split(final, np.cumsum([len(region.test) for region in tested])[:-1])
    by_region = {
        region.name: task.evaluate(part, region.test.y, constant)
        for region, part in zip(tested, parts, strict=True)
    }
    by_round = {name: [metrics[name] for metrics in curve] for name in curve[0]}
    overall = task.evaluate(final, test.y, constant)
    return Utility.from_dict({**overall, "regions": by_region, "by_round": by_round})
