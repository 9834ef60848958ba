"""The Python API of runs: a DataFrame in, a run out, results as DataFrames."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.metrics import METRICS
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import MOST_JOBS, flat, overrides, with_values
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.models.module import sources
from fedpriv.privacy.tolerance import Tolerance
from fedpriv.report.present import reported_on_failure, write_report, write_sweep_report
from fedpriv.report.sweep.spend import spend_words
from fedpriv.runs import lifecycle as life
from fedpriv.runs.call import Call, SchemaLike
from fedpriv.runs.create import create_run, fresh_folder
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.plan import plan_noise, training_rows
from fedpriv.runs.predict import predict
from fedpriv.runs.preparation import share_among
from fedpriv.runs.summary import stored_summary
from fedpriv.runs.sweeps.sweep import Job, Sweep, note_failure
from fedpriv.store.run import SavedRun


class Run:
    """A finished run. Get one from `train`, `Study.train` or `open_run`.

    Example:
        >>> run = fedpriv.open_run("runs/first")
        >>> list(run.privacy.index)
        ['East', 'North', 'South', 'West']
    """

    def __init__(self, saved: SavedRun, module: sources.Source | None = None) -> None:
        self._saved, self._call = saved, Call(saved.settings, None, module)

    def __repr__(self) -> str:
        return f"fedpriv.open_run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        from fedpriv.report.notebook import verdict_html

        return verdict_html(self._saved)

    @property
    def schema(self) -> dict[str, Any]:
        """The schema as a dict, which `train` takes. If it is `inferred`, no ε holds."""
        return self._saved.manifest.table_schema.to_dict()

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._saved.path

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return stored_summary(self._saved)

    @property
    def utility(self) -> pd.DataFrame:
        """The scores on held-out rows: a row for each region."""
        return _frame(self.summary["utility"].get("regions", {}), "region")

    @property
    def privacy(self) -> pd.DataFrame:
        """ε and what was accounted: a row for each region. No guarantee is an infinite ε."""
        frame = _frame(self.summary["privacy"]["regions"], "region")
        return frame.assign(epsilon=frame["epsilon"].astype(float).fillna(float("inf")))

    @property
    def attacks(self) -> pd.DataFrame:
        """A row for each attack that has run. `summary` also has the curves and the intervals."""
        return _frame(self.summary["attacks"], "attack")

    def attack(self, *names: str, settings: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Attack the saved rounds, and return `attacks`.

        Args:
            names: The attacks to run, such as "lira". Without any, the run's own.
            settings: The attacks' keys, as in {"membership.shadows": 16}.

        Example:
            >>> "loss" in run.attack("loss").index
            True
        """
        values = {**(settings or {}), **({"attacks": names} if names else {})}
        chosen = with_values(life.attack_defaults(self._saved).to_dict(), values)
        with self._call.running():
            with reported_on_failure(self._saved):
                life.attack(self._saved, chosen)
            write_report(self._saved)
        return self.attacks

    def explain(self) -> pd.DataFrame:
        """Return each feature's effect: a row for each of its values, the most important first.

        It reads the model and its noisy counts alone, so it spends no budget. An effect has no
        interval, since none would cover as it says.

        Example:
            >>> effects = run.explain()
            >>> of_age = effects[effects["feature"] == "age"]
        """
        with self._call.running():
            return explanation_of(self._saved).to_frame()

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model as ONNX, with its encoding, calibration and threshold inside.

        Args:
            path: A new file, such as "model.onnx".

        Example:
            >>> run.export("model.onnx").name
            'model.onnx'
        """
        from fedpriv.runs.export import export

        return export(self._saved, Path(path).expanduser())

    def predict(
        self, rows: pd.DataFrame, threshold: float | Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return the prediction and each class's probability, in the table's own labels and order.

        Args:
            rows: A table with the features' columns, in any order.
            threshold: Replaces the run's own, for two classes: a probability, or one of
                {"recall": 0.7}, {"precision": 0.5} and {"cost": 4}. It spends no budget.

        Example:
            >>> staff = pandas.read_csv("staff.csv")
            >>> list(run.predict(staff, threshold={"recall": 0.7}).columns)
            ['prediction', 'probability_no', 'probability_yes']
        """
        with self._call.running():
            return predict(self._saved, rows, threshold=_threshold(threshold))

    def refine(
        self, region: str | None = None, *, kit: str | os.PathLike[str] | None = None
    ) -> dict[str, "OwnModel"]:
        """Give each region a model of its own, from the shared one and its own rows.

        That spends no budget. The models have no noise, so each must stay in its region.

        Args:
            region: The one region to do this for. By default all.
            kit: On a real node, the region's kit. The run is then a copy of the coordinator's.

        Example:
            >>> run.refine("North")["North"].chosen in ("shared", "refined", "alone")
            True
        """
        from fedpriv.deploy.node.own_model import refine_here_or_on_node

        with self._call.running():
            written = refine_here_or_on_node(self._saved, region, Path(kit) if kit else None)
            found = [OwnModel(path, self._call.module) for path in written]
        return {each.region: each for each in found}


class OwnModel:
    """A region's own model, from `Run.refine` or `fedpriv refine`. No ε covers it.

    Args:
        path: Its file, whose name ends in ".own".
        module: As for `open_run`, if the shared model is a torch module.

    Example:
        >>> written = fedpriv.open_run("runs/first").refine("North")["North"].path
        >>> own = fedpriv.OwnModel(written)
        >>> list(own.predict(pandas.read_csv("staff.csv")).columns)
        ['prediction', 'probability_no', 'probability_yes']
    """

    def __init__(self, path: str | os.PathLike[str], module: sources.Source | None = None) -> None:
        from fedpriv.runs import own_model

        self.path, self._module = Path(path).expanduser(), module
        self._stored = own_model.OwnModel.read(self.path)

    def __repr__(self) -> str:
        return f"fedpriv.OwnModel({str(self.path)!r})"

    @property
    def region(self) -> str:
        """The name of the region whose rows it was fitted to."""
        return self._stored.about.region

    @property
    def chosen(self) -> str:
        """Which model cross-validation chose: "shared", "refined" or "alone"."""
        return self._stored.about.chosen

    @property
    def scores(self) -> pd.DataFrame:
        """The scores on the region's held-out rows: a row for each of the three models."""
        return _frame(self._stored.about.to_dict()["scores"], "model")

    def predict(
        self, rows: pd.DataFrame, threshold: float | Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return what `Run.predict` does. Every row counts as one of this region.

        Args:
            rows: A table with the features' columns, in any order.
            threshold: Replaces the run's own, for two classes: a probability, or {"cost": 4}.
        """
        with sources.given(self._stored.about.module, self._module):
            return self._stored.predict(rows, threshold=_threshold(threshold))


def train(
    table: pd.DataFrame | None = None,
    *,
    target: str | None = None,
    region: str | None = None,
    schema: SchemaLike | None = None,
    model: sources.Source | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train, attack and report as `fedpriv run` does, and return the finished run.

    Args:
        table: All regions' rows. Without it, the dataset that `settings` names.
        target: The column to predict.
        region: The column that says where a row belongs. Without it, regions are simulated.
        schema: The public ranges and categories: a file, or a dict with the file's keys.
            Without it they are drafted privately, within the run's ε. "inferred" reads them off
            the rows, and the run then states no ε.
        model: A name such as "additive", or a torch module or its class.
        out: A new folder for the run. By default one under `runs/`.
        settings: The command line's keys and their values.

    Example:
        >>> settings = {"mechanism.epsilon": 1, "trainer": "fused", "attacks": []}
        >>> staff = pandas.read_csv("staff.csv")
        >>> run = fedpriv.train(staff, target="quit", region="region", settings=settings)
        >>> round(run.summary["privacy"]["epsilon"], 2)
        1.0
    """
    values = _values(table, target, region, schema, model, settings)
    return _carry_out(Call.of(values if out is None else values | {"out": out}), table)


def sweep(
    table: pd.DataFrame | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    target: str | None = None,
    region: str | None = None,
    schema: SchemaLike | None = None,
    model: sources.Source | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Train a run for each combination in `grid`, and return a row for each.

    A row has the grid's values, `epsilon`, the scores, the strongest `attack_auc`, `refuted`, the
    run's `path`, and the `failure` if it has one. `sweep_epsilon` is what all runs spend together.

    Args:
        table: All regions' rows. Without it, the dataset that `settings` names.
        grid: The command line's keys, each with the values to try.
        target: The column to predict.
        region: The column that says where a row belongs.
        schema: As for `train`. Without it, one is drafted for all the runs.
        model: As for `train`.
        out: A new folder for the sweep. By default one under `runs/`.
        settings: The command line's keys that all the runs share.

    Example:
        >>> settings = {"dataset.rows": 700, "train.rounds": 2, "attacks": []}
        >>> runs = fedpriv.sweep(grid={"mechanism.epsilon": [0.5, 1]}, settings=settings)
        >>> runs["epsilon"].round(1).tolist()
        [0.5, 1.0]
    """
    shared, points = _values(table, target, region, schema, model, settings), _points(grid)
    out = out or shared.pop("out", None)
    folder = Path(out).expanduser() if out else fresh_folder("sweep")
    calls = [
        Call.of({**shared, **_told_apart(point, number), "out": folder.resolve() / str(number)})
        for number, point in enumerate(points)
    ]
    words = [overrides(call.settings.replace(out=None)) for call in calls]
    Sweep.create(folder, None, f"fedpriv.sweep(grid=...) over {', '.join(grid)}", words)
    refused = share_among([call.preparation(table) for call in calls])
    for number, call in enumerate(calls):
        try:
            if number in refused:
                raise refused[number]
            _carry_out(call, table)
        except FedprivError as error:
            notify(f"Job {number} failed: {error}")
            note_failure(folder / str(number), str(error))
    done = Sweep.open(folder)
    if not any(job.run for job in done.jobs):
        raise FedprivError(f"No job of {folder} could start.", done.jobs[0].failure or "")
    write_sweep_report(done)
    notify(spend_words(spend := done.spend()))
    rows = [{**point, **_job_row(job)} for point, job in zip(points, done.jobs, strict=True)]
    totals = {"sweep_epsilon": spend.epsilon}
    if any(job.summary and job.summary.privacy.colluders for job in done.jobs):
        totals["sweep_epsilon_without_aggregation"] = spend.epsilon_without_aggregation
    # The stored total leaves out the runs without noise.
    known = {k: math.inf if v is None or spend.unprotected_runs else v for k, v in totals.items()}
    return pd.DataFrame(rows).rename_axis("job").assign(**known)


def plan(
    sizes: Mapping[str, int],
    *,
    epsilon: float | None = None,
    tpr: float | None = None,
    fpr: float = 0.01,
    auc: float | None = None,
    leakage: float | None = None,
    all_rows: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return each region's least noise within the limits, and its proven risk. It reads no data.

    Without a limit, return the risk of the noise in `settings`. The result's `attrs["settings"]`
    are those of a run that follows the plan.

    Args:
        sizes: Each region's number of training rows.
        epsilon: The largest ε.
        tpr: The fraction of members that an attack may find.
        fpr: The fraction of outsiders that it may wrongly name while doing so.
        auc: The largest AUC of any membership attack.
        leakage: The largest leakage, as `fedpriv plan --leakage` takes it.
        all_rows: Whether `sizes` count all rows, of which a run holds some out.
        settings: The command line's keys and their values.

    Example:
        >>> found = fedpriv.plan({"North": 5000}, epsilon=1, settings={"train.rounds": 3})
        >>> found["epsilon"].round(2).tolist()
        [1.0]
    """
    named = dict(sizes) if isinstance(sizes, Mapping | pd.Series) else {}
    if not named or not all(isinstance(n, Integral) and int(n) > 0 for n in named.values()):
        raise FedprivError(
            "sizes must give each region a whole number of rows above 0.",
            'Write plan({"North": 5000, "South": 12000}, epsilon=1).',
        )
    call = Call.of(settings or {})
    chosen = call.settings
    limits = {"epsilon": epsilon, "tpr": tpr, "auc": auc, "leakage": leakage, "fpr": fpr}
    if call.schema and call.schema.person and not chosen.dataset.rows_per_person:
        most = call.schema.rows_per_person
        chosen = chosen.replace(dataset=chosen.dataset.replace(rows_per_person=most))
    rows = dict(sorted((str(name), int(count)) for name, count in named.items()))
    if all_rows:
        rows = {name: training_rows(count, chosen.dataset) for name, count in rows.items()}
    found = plan_noise(chosen, rows, Tolerance.from_dict(limits))
    frame = _frame(found.to_dict()["regions"], "region")
    frame["epsilon"] = frame["epsilon"].astype(float).fillna(math.inf)
    if chosen.mechanism.name == "distributed":
        alone = [region.epsilon_without_aggregation or math.inf for region in found.regions]
        frame["epsilon_without_aggregation"] = alone
    pinned = dict(flat(found.settings_for_own_table.to_dict()))
    keys = ("mechanism.epsilon", "mechanism.noise_multiplier", "train.rounds", "train.batch_size")
    frame.attrs["settings"] = {**(settings or {}), **{key: pinned[key] for key in keys}}
    return frame


def open_run(path: str | os.PathLike[str], module: sources.Source | None = None) -> Run:
    """Return the finished run in a folder.

    Args:
        path: The folder that `train` or `fedpriv run` wrote, in this or an earlier version.
        module: The run's torch module, its class or its import path. A stored run imports no code
            by itself, so without this such a run shows its results, and cannot predict.

    Example:
        >>> fedpriv.open_run("runs/first").summary["training"]["rounds"]
        3
    """
    saved = SavedRun.open(Path(path).expanduser())
    saved.require_finished()
    if module is not None and not saved.settings.model.path:
        raise FedprivError(f"The model in {path} is not a module.", "Leave `module` out.")
    return Run(saved, module)


def _threshold(given: float | Mapping[str, float] | None) -> ThresholdSettings:
    wanted = given if isinstance(given, Mapping) else {"probability": given}
    return with_values({}, {f"threshold.{key}": value for key, value in wanted.items()}).threshold


def _values(
    table: pd.DataFrame | None,
    target: str | None,
    region: str | None,
    schema: SchemaLike | None,
    model: sources.Source | None,
    settings: Mapping[str, Any] | None,
) -> dict[str, Any]:
    named = {"dataset.target": target, "dataset.region": region, "dataset.schema": schema}
    more = {"model": model, "dataset": None if table is None else "table"}
    return {**(settings or {}), **{k: v for k, v in {**named, **more}.items() if v is not None}}


def _carry_out(call: Call, table: pd.DataFrame | None) -> Run:
    with call.running():
        saved = create_run(call.settings, call.preparation(table))
        complete_and_report(saved)
    return Run(saved, call.module)


def complete_and_report(saved: SavedRun) -> None:
    """Do what a run still lacks, and write its report."""
    with reported_on_failure(saved):
        life.complete(saved)
    write_report(saved)


def _points(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    choices = {
        key: list(values) if pd.api.types.is_list_like(values) else []
        for key, values in (grid.items() if isinstance(grid, Mapping) else ())
    }
    if not (choices and 0 < math.prod(map(len, choices.values())) <= MOST_JOBS) or "out" in grid:
        raise FedprivError(
            f"The grid must give a list of values for each setting, and 1 to {MOST_JOBS:,} jobs.",
            'Write grid={"mechanism.epsilon": [0.5, 1, 2]}.',
        )
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def _told_apart(point: dict[str, Any], number: int) -> dict[str, Any]:
    """Give a grid point's module a unique name: the total ε tells runs apart by settings."""
    if isinstance(point.get("dataset.schema"), Mapping):
        raise FedprivError("A grid cannot hold a schema as a dict.", "List schema files.")
    if callable(module := point.get("model")):
        return point | {"model.path": f"{sources.name_of(module)}_{number}"}
    return point


def _job_row(job: Job) -> dict[str, Any]:
    row: dict[str, Any] = {}
    if summary := job.summary:
        privacy, scores = summary.privacy, summary.utility.to_dict()
        row["epsilon"] = math.inf if privacy.epsilon is None else privacy.epsilon
        if privacy.colluders:
            row["epsilon_without_aggregation"] = privacy.epsilon_without_aggregation or math.inf
        row |= {name: scores[name] for name in METRICS if scores.get(name) is not None}
        aucs = [each.result.auc for each in summary.strongest.values()]
        row["attack_auc"] = max(aucs, default=math.nan)
    return row | {"refuted": job.refuted, "path": job.folder, "failure": job.failure}


def _frame(rows: Json, index: str) -> pd.DataFrame:
    single_values = [
        {key: value for key, value in row.items() if not isinstance(value, dict | list)}
        for row in rows.values()
    ]
    return pd.DataFrame(single_values, index=pd.Index(list(rows), name=index))
