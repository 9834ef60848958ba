"""A study's models: each predicts one column from the others, with the best defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.columns import predicting
from fedpriv.datasets.division import divide_by_sizes
from fedpriv.datasets.load import for_a_model
from fedpriv.datasets.sizes import Sizes
from fedpriv.privacy.selection import epsilon_of
from fedpriv.runs.create import checked_plan, create_run
from fedpriv.store.run import MANIFEST, SUMMARY, SavedRun
from fedpriv.store.study_ledger import Account, Entry
from fedpriv.strategies.public_plan import as_deployed
from fedpriv.study import nodes, regions, rows
from fedpriv.study.folder import StudyFolder

_BEST = {"mechanism": "distributed", "model": "auto", "trainer": "fused", "attacks": []}
_HELD_OUT = 0.2
_MADE_UP_SIZES = {f"Region {number}": 1000 for number in range(100)}
_OF_ATTACKS = ("membership", "canary", "inversion", "attribute", "leakage")
_THE_STUDYS_OWN = {
    "dataset": "The study has declared its data.",
    "mechanism.epsilon": "Give the question's ε by itself.",
    "mechanism.noise_multiplier": "The question's ε sets the noise.",
    "mechanism.delta": "The study has one δ for all its questions.",
    "randomness": "A study's noise is always secure.",
    "out": "The study keeps the run among its questions.",
}


def ask_model(
    study: StudyFolder,
    target: str,
    epsilon: float | None,
    values: Mapping[str, Any],
    finish: Callable[[SavedRun], object],
) -> SavedRun:
    """Return the run of a model of `target`. One that was trained before costs nothing.

    Args:
        study: The study.
        target: The column to predict.
        epsilon: What the question may cost. Without it, only a stored model is returned.
        values: Settings that replace the best defaults.
        finish: Trains, scores and presents what the run still lacks.
    """
    target = predicting(study.schema, target).target.column
    _require_own(values)
    settings = _settings(_BEST, values)
    with study.asking() as account:
        mu = 0.0 if epsilon is None else account.budget.mu_of(epsilon)
        key = _key(study, account, target, settings, values)
        if run := study.earlier(account, key, mu):
            if (run.path / SUMMARY).exists():
                notify("This was asked before, so the stored model costs nothing.")
            elif study.kit:
                nodes.resume_training(study, run)
        elif not mu:
            raise FedprivError(
                "A new model needs an ε.", f"Give one. The budget pays for up to {account.left:g}."
            )
        else:
            account.require(mu)
            entry = Entry(kind="model", words=f"A model of {target}", key=key, asked=mu, planned=mu)
            begin = _on_nodes if study.kit else _on_this_machine
            run = begin(study, account, entry, target, values)
        finish(run)
    return run


def _key(
    study: StudyFolder, account: Account, target: str, settings: Settings, values: Mapping[str, Any]
) -> str:
    """Return the key of a stored model that was asked for alike, or else a new one.

    A new key alone would not do: it changes whenever fedpriv gains or changes an attack's setting.
    """
    for number, entry in enumerate(account.entries, 1):
        if entry.kind == "model" and (study.ledger.folder_of(number) / MANIFEST).exists():
            stored = SavedRun.open(study.ledger.folder_of(number)).manifest
            wanted = _on_the_same_nodes(stored.settings, values) if study.kit else settings
            is_alike = wanted and _asked_for(stored.settings) == _asked_for(wanted)
            if is_alike and stored.table_schema.target.column == target:
                return entry.key
    return files.digest([target, settings.to_dict()])


def _on_the_same_nodes(stored: Settings, values: Mapping[str, Any]) -> Settings | None:
    """Return the settings that `values` would have given when the stored model was trained."""
    try:
        return as_deployed(_settings(_BEST | nodes.chosen_for(stored), values))
    except FedprivError:  # they do not go with what the nodes allowed then
        return None


def _asked_for(settings: Settings) -> files.Json:
    """Return the settings without those that the study fills in, or that no attack will read."""
    found = settings.to_dict()
    found.update(out=None, dataset=settings.dataset.test_share)
    found["mechanism"] |= {"epsilon": None, "delta": None}
    return found if settings.attacks else found | dict.fromkeys(_OF_ATTACKS)


def _require_own(values: Mapping[str, Any]) -> None:
    for key in values.keys() - {"dataset.test_share"}:
        if reason := _THE_STUDYS_OWN.get(key) or _THE_STUDYS_OWN.get(key.partition(".")[0]):
            raise FedprivError(f"{key} cannot be set for a study's model.", reason)


def _settings(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> Settings:
    """Return a model's settings, if all that it releases is Gaussian and so has a μ."""
    usual = {"dataset": "table", "dataset.test_share": _HELD_OUT, "baselines": False, **defaults}
    if values.get("mechanism", "distributed") != "distributed":
        usual.pop("mechanism.colluders", None)
    settings = with_values({}, {**usual, **values})
    if settings.wants_baselines:
        raise FedprivError(
            "Baselines are trained without noise, so a study's ε would not cover them.",
            "Leave `baselines` out, or compare with them in `fedpriv run`.",
        )
    whole_steps = settings.is_full_batch or settings.mechanism.name == "gaussian"
    if not (settings.mechanism.adds_noise and whole_steps):
        raise FedprivError(
            "A study pays only for noise on sums over all of a region's rows, and these settings "
            "draw batches or add no noise.",
            "Leave `mechanism`, train.batch_size, train.local_steps and train.local_epochs out.",
        )
    return settings


def _with_budget(settings: Settings, epsilon: float, delta: float, out: object) -> Settings:
    mechanism = settings.mechanism.replace(epsilon=epsilon, delta=delta)
    return settings.replace(mechanism=mechanism, out=str(out))


def _on_this_machine(
    study: StudyFolder, account: Account, entry: Entry, target: str, values: Mapping[str, Any]
) -> SavedRun:
    """The run's own ε counts the draft and the sizes too, so that it is true of the run alone."""
    settings, budget, records = _settings(_BEST, values), account.budget, rows.load(study)
    dataset = study.declared.dataset.replace(test_share=settings.dataset.test_share)
    training = rows.for_training(records, target)
    notices = for_a_model(training, dataset)
    if for_sizes := regions.price(study, budget, entry.planned):
        # A mistake in the settings must show before the sizes are paid for.
        rehearsal = settings.replace(mechanism=settings.mechanism.replace(noise_multiplier=1.0))
        checked_plan(rehearsal, training.encoding.schema, _MADE_UP_SIZES)
    known = regions.learn(study, records, budget, for_sizes)
    sizes, mu = known.sizes, math.sqrt(entry.planned**2 - for_sizes**2)
    if records.names and len(sizes.named) + len(sizes.pools) < SMALLEST_SUM:
        # Too few to share the noise. One machine holds all rows, so it may deal them out anew.
        training, sizes = replace(training, names=()), Sizes(others=sizes.total)
    costs: list[SchemaCost] = [*study.declared.drafts, *filter(None, [known.cost])]
    charged = tuple(cost for cost in costs if cost.mu)
    together = math.hypot(mu, *(cost.mu or 0 for cost in charged))
    epsilon = epsilon_of(together, budget.delta - sum(cost.delta for cost in charged))
    data = divide_by_sizes(replace(training, notices=tuple(notices)), dataset, settings.seed, sizes)
    folder = study.begin(entry.replace(planned=mu))
    settings = _with_budget(settings, epsilon, budget.delta, folder)
    return create_run(settings.replace(dataset=dataset), replace(data, charged=charged))


def _on_nodes(
    study: StudyFolder, account: Account, entry: Entry, target: str, values: Mapping[str, Any]
) -> SavedRun:
    budget = account.budget
    with nodes.connected(study) as federation:
        settings = _settings(_BEST | federation.best_training(), values)
        epsilon, delta = budget.epsilon_of(entry.planned), budget.delta - budget.delta_aside
        # The run's ε includes the sizes, which the study has paid for already.
        for_rounds = math.sqrt(max(0.0, entry.planned**2 - federation.mu_of_sizes**2))
        folder = study.begin(entry.replace(planned=for_rounds))
        return federation.train(_with_budget(settings, epsilon, delta, folder), target)
