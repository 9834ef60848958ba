"""Which module runs each attack or measurement on a saved run.

Each module has two functions, which receive the names that are its own:
`check(names, settings, recipe, schema)` refuses what cannot work, before any training, and
`measure(names, settings, run)` yields (name, result) as each result is ready.
"""

import importlib
from collections.abc import Iterator
from types import ModuleType

from fedpriv.core.files import Json
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.run import Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.schema import Schema

_MODULES = {
    "membership": ("loss", "gap", "shadow", "lira", "rmia", "update_cosine", "update_regression"),
    "reconstruction": ("inversion", "attribute"),
    "audit": ("canary",),
    "leakage": ("leakage",),
}


def check(settings: Settings, recipe: Recipe, schema: Schema) -> None:
    for module, names in _wanted(settings):
        module.check(names, settings, recipe, schema)


def measure(run: SavedRun, settings: Settings) -> None:
    """Save each result as it comes, so that an interruption keeps the finished ones."""
    for module, names in _wanted(settings):
        for name, result in module.measure(names, settings, run):
            run.save_result(name, result)
    if settings.wants_baselines:
        from fedpriv.runs.measures.baselines import compare

        run.save_result("baselines", compare(run))


def contradicts(result: Json) -> bool:
    """Whether one result found the guarantee broken, for any of its observers.

    It did if it refutes ε or the limit on leakage, if the noise is not as claimed, or if a
    membership attack passed the proven AUC.
    """
    if result.get("refuted") or not result.get("noise_as_claimed", True):
        return True
    # Twice the interval's reach, or one of many attacks would pass a tight bound by chance.
    bound, interval = result.get("bound"), result.get("auc_interval")
    if bound and interval and 2 * interval[0] - result["auc"] > bound["auc"]:
        return True
    return any(map(contradicts, (result.get("observers") or {}).values()))


def is_refuted(summary: Json) -> bool:
    """Whether any result of a run contradicts its guarantee."""
    return any(map(contradicts, (*summary["attacks"].values(), summary.get("leakage") or {})))


def _wanted(settings: Settings) -> Iterator[tuple[ModuleType, list[str]]]:
    wanted = {*settings.attacks, *(["leakage"] if settings.leakage.trials else [])}
    for module, known in _MODULES.items():
        if names := [name for name in known if name in wanted]:
            yield importlib.import_module(f"fedpriv.runs.measures.{module}"), names
