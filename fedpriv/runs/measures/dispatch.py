"""Check and run the attacks and measurements that the settings ask for.

Each is imported only when it is wanted: most of them load torch.
"""

from collections.abc import Iterator
from typing import get_args

from fedpriv.attacks import CannotAttack
from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.recipe import Recipe
from fedpriv.core.result import Skipped
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import MembershipAttack, Settings
from fedpriv.datasets.schema import Schema, fold
from fedpriv.models.registry import task_for
from fedpriv.runs.results import AttackResult, SavedResults, save_attack
from fedpriv.runs.scores import require_two_classes
from fedpriv.store.run import SavedRun

_LISTED = 20


def check(settings: Settings, recipe: Recipe, schema: Schema) -> None:
    """Refuse, before any training, what cannot work."""
    task = task_for(schema)
    require_two_classes(settings.threshold, task)
    if settings.metric and settings.metric not in task.metric_names:
        holds = "classes" if task.has_classes else "amounts"
        raise FedprivError(
            f"metric={settings.metric} does not fit {schema.target.column}, which holds {holds}.",
            f"Use one of: {', '.join(task.metric_names)}.",
        )
    needs_held_out_rows = settings.threshold.recall or settings.threshold.precision
    if needs_held_out_rows and not settings.dataset.test_share:
        raise FedprivError(
            f"threshold.{settings.threshold.given[0]} needs held-out rows, "
            "and dataset.test_share is 0.",
            "Hold some out, or use threshold.probability or threshold.cost.",
        )
    if "inversion" in settings.attacks and settings.inversion.round > recipe.rounds:
        raise FedprivError(
            f"inversion.round is {settings.inversion.round}, "
            f"but the run ends with round {recipe.rounds}.",
            "Choose that round or an earlier one.",
        )
    guessing = {"attribute", "trap_reconstruction"} & set(settings.attacks)
    if guessing and settings.attribute.column is not None:
        _require_feature(settings.attribute.column, schema)
    if "canary" in settings.attacks and settings.canary.region not in (None, *recipe.names):
        raise FedprivError(
            f"canary.region is {settings.canary.region!r}, and this run has no such region.",
            f"Use one of: {', '.join(recipe.names)}.",
        )
    if settings.leakage.trials:
        from fedpriv.runs.measures.leakage import check_leakage

        check_leakage(settings, recipe)


def measure(run: SavedRun, settings: Settings) -> None:
    """Save each result as it comes, so that an interruption keeps the finished ones."""

    def save(name: str, observer: Observer, results: Iterator[AttackResult]) -> None:
        latest: dict[Observer, AttackResult] = {}
        try:
            for result in results:
                latest[result.observer] = result
                save_attack(run, name, *latest.values())
        except CannotAttack as reason:
            save_attack(run, name, Skipped(observer=observer, skipped=str(reason)))

    if names := [name for name in get_args(MembershipAttack) if name in settings.attacks]:
        from fedpriv.runs.measures.membership import measure_membership

        for name, results in measure_membership(run, settings, names):
            save_attack(run, name, *results)
    if "inversion" in settings.attacks:
        from fedpriv.runs.measures.inversion import measure_inversion

        observer = settings.inversion.observer or "server"
        save("inversion", observer, measure_inversion(run, settings.inversion))
    if "attribute" in settings.attacks:
        from fedpriv.runs.measures.attribute import measure_attribute

        save("attribute", "model", measure_attribute(run, settings.attribute))
    if "canary" in settings.attacks:
        from fedpriv.runs.measures.audit import measure_audit

        save("canary", "server", measure_audit(run, settings))
    if "trap_membership" in settings.attacks:
        from fedpriv.runs.measures.malicious_server.membership import measure_trap_membership

        save("trap_membership", "malicious_server", measure_trap_membership(run, settings))
    if "trap_reconstruction" in settings.attacks:
        from fedpriv.runs.measures.malicious_server.reconstruction import (
            measure_trap_reconstruction,
        )

        save("trap_reconstruction", "malicious_server", measure_trap_reconstruction(run, settings))
    if "inconsistency" in settings.attacks:
        from fedpriv.runs.measures.malicious_server.inconsistency import measure_inconsistency

        save("inconsistency", "malicious_server", measure_inconsistency(run))
    if settings.leakage.trials:
        from fedpriv.runs.measures.leakage import measure_leakage

        run.save_result("leakage", measure_leakage(run, settings).to_dict())
    if settings.wants_baselines:
        from fedpriv.runs.measures.baselines import compare

        if (scored := SavedResults.of(run).utility) and (found := compare(run, scored)):
            run.save_result("baselines", found.to_dict())


def _require_feature(column: str, schema: Schema) -> None:
    features = [feature.name for feature in schema.features]
    if fold(column) in map(fold, features):
        return
    listed = ", ".join(features[:_LISTED]) + ", ..." * (len(features) > _LISTED)
    if fold(column) == fold(schema.target.column):
        raise FedprivError(
            f"attribute.column is {column}, the target: the model is meant to predict it.",
            f"Choose one of its inputs: {listed}.",
        )
    raise FedprivError(
        f"attribute.column is {column}, but the model has no such input.",
        did_you_mean(column, features, f"Choose one of: {listed}."),
    )
