"""Creating a study: read the table, draft a schema if none is declared, and open the ledger."""

import math
import secrets
import shutil
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.division import OF_A_RUN, require_fitting
from fedpriv.datasets.drafting.private import draft_privately
from fedpriv.datasets.load import table_records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import read_schema, with_roles
from fedpriv.datasets.sizes import has_private_names
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import require_unit
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.jobs.synthesis.rules import read_rules
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.selection import THRESHOLD_FRACTION, Selector, gaussian_cost
from fedpriv.runs.draft_log import DraftLog
from fedpriv.store.study_ledger import LARGEST_EPSILON, Budget, Entry
from fedpriv.study import rows
from fedpriv.study.folder import FILE, IN_A_KIT, Declared, StudyFolder, kit_at
from fedpriv.study.regions import DELTA_FOR_NAMES

DELTA = 1e-5
_MU_FOR_A_DRAFT, _DELTA_FOR_A_DRAFT = 0.2, 0.2  # fractions of the budget's μ², and of its δ
_MOST_BEFOREHAND = 0.75  # of either, for all drafts together


def open_study(path: Path) -> StudyFolder:
    """Open a study. A kit that has none yet gets one, with what its regions' budgets pay for."""
    if (kit := kit_at(path)) and not (kit.folder / IN_A_KIT / FILE).exists():
        from fedpriv.study.nodes import regions_budget  # it loads Flower

        return _create_in_kit(kit, *regions_budget(kit))
    return StudyFolder.open(path)


def dataset_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that declare a study's data, with its paths made absolute."""
    for key in values:
        if not key.startswith("dataset.") or key.removeprefix("dataset.") in OF_A_RUN:
            raise FedprivError(
                f"{key} is no setting of a study.",
                "Give a model's target and settings when you train it.",
            )
    found = {
        "dataset": "table",
        **{key: value for key, value in values.items() if value is not None},
    }
    if path := found.get("dataset.path"):
        found["dataset.path"] = str(Path(path).expanduser().absolute())
    return found


def create_study(
    path: Path,
    frame: pd.DataFrame | None,
    dataset: DatasetSettings,
    epsilon: float,
    delta: float = DELTA,
    schema: Schema | None = None,
) -> StudyFolder:
    """Create a study of `frame`, or else of the file that `dataset` names."""
    path = path.expanduser()
    _require_budget(epsilon, delta)
    if kit := kit_at(path):
        if frame is not None or schema or dataset != DatasetSettings(name="table"):
            raise FedprivError(
                f"{path} is a coordinator's kit: it has its schema, and the regions have the rows.",
                "Give it a budget alone.",
            )
        return _create_in_kit(kit, epsilon, delta)
    _require_unused(path)
    if frame is None and not dataset.path:
        raise FedprivError("A new study needs a table.", "Name its file after the study's folder.")
    given = _declared(dataset, schema)
    stamps = rows.stamps(dataset.path)  # before reading, so that a change meanwhile shows
    table = rows.read(frame, dataset, given)
    require_unit(table, given or dataset)
    require_fitting(dataset, given, bool((given or dataset).region or table.files))
    has_regions = bool((given or dataset).region or table.files)
    person = (given.person and given.person.column) if given else dataset.person
    # A DataFrame has no path, so its failed drafts are known by the study's folder.
    log = DraftLog.of(dataset.path or str(path), person or None)
    if given:
        costs = [log.current(given.cost)] if given.cost else []
        schema = given.with_cost(costs[0]) if given.drafted else given
        notices: list[str] = []
        region_name = given.region.column if given.region else "region"
        read_rules(schema, (), region_name if has_regions else None)  # refuses a wrong one
    else:
        schema, costs, notices = _draft(table, dataset, log, epsilon, delta)
    records = table_records(table, schema, dataset, notices, declared=given is not None)
    del table  # to make room for saving the records
    names_aside = DELTA_FOR_NAMES * delta if has_private_names(records) else 0.0
    budget = _budget(epsilon, delta, costs, names_aside)
    region = (schema.region.column if schema.region else "region") if has_regions else None
    declared = Declared(
        table_schema=schema, dataset=dataset, region_column=region, drafts=tuple(costs)
    )
    study = StudyFolder(path, declared)
    _require_unused(path)
    files.make_folder(path.parent)
    path.mkdir(exist_ok=True)
    with files.locked(path / ".study.lock", wait=True):
        if (path / FILE).exists():
            _require_unused(path)
        try:
            told = rows.save(study, records, stamps)
            study.ledger.create(budget, _entries(costs))
            study.declare()
        except BaseException:
            shutil.rmtree(path)
            raise
    log.claim(costs)
    for notice in told:
        notify(notice)
    return study


def _create_in_kit(kit: CoordinatorKit, epsilon: float, delta: float) -> StudyFolder:
    """Give a coordinator's kit its study. The regions' own ledgers still have the last word."""
    schema, path = kit.schema(), kit.folder / IN_A_KIT
    costs = [schema.cost] if schema.cost else []
    region = schema.region.column if schema.region else "region"
    study = StudyFolder(path, Declared(table_schema=schema, region_column=region), kit)
    budget = _budget(epsilon, delta, costs, 0.0)
    files.make_folder(path)
    with files.locked(path / ".study.lock", wait=True):
        _require_unused(path)
        study.ledger.create(budget, _entries(costs))
        study.declare()
    return study


def _require_budget(epsilon: float, delta: float) -> None:
    if not (isinstance(epsilon, Real) and 1e-3 <= epsilon <= LARGEST_EPSILON):
        raise FedprivError(
            f"A study's ε cannot be {epsilon!r}.",
            f"Give a number from 0.001 to {LARGEST_EPSILON:g}. Usual budgets are from 1 to 5.",
        )
    if not (isinstance(delta, float) and 1e-12 <= delta <= 1e-3):
        raise FedprivError(f"A study's δ cannot be {delta!r}.", "Give one from 1e-12 to 0.001.")


def _require_unused(path: Path) -> None:
    if (path / FILE).exists():
        raise FedprivError(
            f"{path} is a study already, and its data and budget never change.",
            "Go on asking it, or name a new folder.",
        )
    if path.is_file():
        raise FedprivError(
            f"{path} is a file, and a study is a new folder.",
            f"Name that first, as in `fedpriv study FOLDER {path} --epsilon E`.",
        )
    if path.exists() and not (
        path.is_dir() and {e.name for e in path.iterdir()} <= {".study.lock"}
    ):
        raise FedprivError(f"{path} is in use, and fedpriv overwrites nothing.", "Name a new one.")


def _declared(dataset: DatasetSettings, schema: Schema | None) -> Schema | None:
    """Return the user's own schema with the roles that the settings add, if there is one."""
    schema = read_schema(dataset.schema_file) if dataset.schema_file else schema
    if dataset.infers_schema or (schema and schema.inferred):
        raise FedprivError(
            "The schema is read off the rows, so no ε would hold for the study.",
            "Leave the schema out to have one drafted privately. If yours holds only public "
            "facts, write `inferred: false` in it.",
        )
    if schema and schema.cost and schema.cost.is_seeded:
        raise FedprivError(
            "The schema was drafted with seeded noise, which can be removed.", "Leave it out."
        )
    return with_roles(schema, dataset) if schema else None


def _draft(
    table: Table, dataset: DatasetSettings, log: DraftLog, epsilon: float, delta: float
) -> tuple[Schema, list[SchemaCost], list[str]]:
    """Return a private draft, what it and earlier failed ones have cost, and its notices."""
    log.require_writable()
    costs, own_delta = list(log.read().unclaimed), _DELTA_FOR_A_DRAFT * delta
    mu = math.sqrt(_MU_FOR_A_DRAFT) * Budget(epsilon=epsilon, delta=delta).mu
    name = f"schema-{secrets.token_hex(8)}"
    _budget(epsilon, delta, [*costs, gaussian_cost(mu, own_delta, name, dataset.person)], 0.0)
    selector = Selector(mu, THRESHOLD_FRACTION * own_delta, SecureStream())
    try:
        draft = draft_privately(table, dataset, selector)
    finally:  # on record even if it fails, since that says something of the rows too
        if selector.spent_mu:
            own_delta *= 1 - selector.left
            costs.append(gaussian_cost(selector.spent_mu, own_delta, name, dataset.person))
            log.add_unclaimed(costs)
    schema = draft.schema.with_cost(costs[-1] if selector.spent_mu else None)
    drafted = "No schema was given, so the ranges and categories were drafted with noise."
    return schema, costs, [drafted, *draft.notices]


def _budget(epsilon: float, delta: float, costs: Sequence[SchemaCost], for_names: float) -> Budget:
    """Return the budget, if the drafts leave enough of it for questions."""
    epsilon_aside = sum(cost.epsilon for cost in costs if cost.mu is None)
    delta_aside = for_names + sum(cost.delta for cost in costs)
    if epsilon_aside < _MOST_BEFOREHAND * epsilon and delta_aside < _MOST_BEFOREHAND * delta:
        budget = Budget(
            epsilon=epsilon, delta=delta, delta_aside=delta_aside, epsilon_aside=epsilon_aside
        )
        if sum((cost.mu or 0) ** 2 for cost in costs) < _MOST_BEFOREHAND * budget.mu**2:
            return budget
    raise FedprivError(
        "Drafting this table's schema, with any earlier attempts, takes most of the budget.",
        "Raise its ε and δ, or write a schema from your codebook, which costs nothing.",
    )


def _entries(costs: Sequence[SchemaCost]) -> list[Entry]:
    mu = math.hypot(*(cost.mu or 0 for cost in costs))
    words = "The columns' ranges and categories"
    return [Entry(kind="draft", words=words, planned=mu, mu=mu)] if costs else []
