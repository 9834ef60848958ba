"""The Python API: a DataFrame in, a run out, results as DataFrames."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fedpriv.core.files import Json
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.load import load_frame
from fedpriv.report.present import reported_on_failure, write_report
from fedpriv.runs import lifecycle as life
from fedpriv.runs.create import create_run
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.predict import predict
from fedpriv.runs.summary import stored_summary


class Run:
    """A finished run. Get one from `train` or `open_run`.

    Example:
        >>> run = fedpriv.open_run("runs/first")
        >>> list(run.privacy.index)
        ['East', 'North', 'South']
        >>> list(run.predict(pandas.read_csv("staff.csv")).columns)
        ['prediction', 'probability_no', 'probability_yes']
    """

    def __init__(self, saved: SavedRun) -> None:
        self._saved = saved

    def __repr__(self) -> str:
        return f"fedpriv.open_run({str(self.path)!r})"

    @property
    def path(self) -> Path:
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
        """
        values = {**(settings or {}), **({"attacks": names} if names else {})}
        chosen = with_values(life.attack_defaults(self._saved).to_dict(), values)
        with reported_on_failure(self._saved):
            life.attack(self._saved, chosen)
        write_report(self._saved)
        return self.attacks

    def explain(self) -> pd.DataFrame:
        """Return each feature's effect: a row for each of its values, the most important first.

        It reads the model and its noisy counts alone, so it spends no budget. `effect_low` and
        `effect_high` are a 95% band for the noise, which is NaN for a dense network.
        """
        return explanation_of(self._saved).to_frame()

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model as ONNX, with its encoding, calibration and threshold inside.

        Args:
            path: A new file, such as "model.onnx".
        """
        from fedpriv.runs.export import export

        return export(self._saved, Path(path))

    def predict(
        self, rows: pd.DataFrame, threshold: float | Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return the prediction and each class's probability, in the table's own labels and order.

        Args:
            rows: A table with the features' columns, in any order.
            threshold: Replaces the run's own, for two classes: a probability, or one of
                {"recall": 0.7}, {"precision": 0.5} and {"cost": 4}. It spends no budget.
        """
        wanted = threshold if isinstance(threshold, Mapping) else {"probability": threshold}
        chosen = with_values({}, {f"threshold.{key}": value for key, value in wanted.items()})
        return predict(self._saved, rows, threshold=chosen.threshold)


def train(
    table: pd.DataFrame | None = None,
    *,
    target: str | None = None,
    region: str | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train, attack and report as `fedpriv run` does, and return the finished run.

    Args:
        table: All regions' rows. Without it, the dataset that `settings` names.
        target: The column to predict.
        region: The column that says where a row belongs. Without it, regions are simulated.
        out: A new folder for the run. By default one under `runs/`.
        settings: The command line's keys and their values.

    Example:
        >>> settings = {"mechanism.epsilon": 1, "trainer": "fused", "attacks": []}
        >>> staff = pandas.read_csv("staff.csv")
        >>> run = fedpriv.train(staff, target="left", region="region", settings=settings)
        >>> round(run.summary["privacy"]["epsilon"], 2)
        1.0
    """
    named = {"dataset.target": target, "dataset.region": region, "out": out}
    if table is not None:
        named["dataset"] = "table"
    values = {**(settings or {}), **{key: v for key, v in named.items() if v is not None}}
    chosen = with_values({}, values)
    stable = chosen.randomness == "secure"
    data = None if table is None else load_frame(table, chosen.dataset, chosen.seed, stable=stable)
    saved = create_run(chosen, data)
    with reported_on_failure(saved):
        life.complete(saved)
    write_report(saved)
    return Run(saved)


def open_run(path: str | os.PathLike[str]) -> Run:
    """Return the finished run in a folder.

    Args:
        path: The folder that `train` or `fedpriv run` wrote, in this or an earlier version.

    Example:
        >>> fedpriv.open_run("runs/first").summary["training"]["rounds"]
        3
    """
    saved = SavedRun.open(Path(path))
    saved.require_finished()
    return Run(saved)


def _frame(rows: Json, index: str) -> pd.DataFrame:
    single_values = [
        {key: value for key, value in row.items() if not isinstance(value, dict | list)}
        for row in rows.values()
    ]
    return pd.DataFrame(single_values, index=pd.Index(list(rows), name=index))
