"""`fedpriv.Study`: declare the data once, ask questions under one budget, and publish."""

import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.jobs.tables.question import TableQuestion, table_question
from fedpriv.runs.call import Call, SchemaLike
from fedpriv.study import creation, tables
from fedpriv.study.tables import Precision

if TYPE_CHECKING:
    from fedpriv.api import Run
    from fedpriv.report.regression.results import RegressionResults

PathLike = str | os.PathLike[str]


class Study:
    """A folder with one table's declaration, one privacy budget, and every answer so far.

    A question that was asked before is answered from the folder, for nothing. One that the budget
    cannot pay for raises `FedprivError`, and spends nothing.

    Args:
        folder: A study that `Study.create` has made, or a coordinator's kit.

    Example:
        >>> study = fedpriv.Study.create("pay", "staff.csv", epsilon=3, region="region")
        >>> counts = study.table(["grade"], epsilon=0.5)
        >>> again = fedpriv.Study("pay")  # in a later session
        >>> round(again.spent, 1), round(again.left, 1)
        (1.4, 2.6)
    """

    def __init__(self, folder: PathLike) -> None:
        self._folder = creation.open_study(Path(folder))

    @classmethod
    def create(
        cls,
        folder: PathLike,
        data: pd.DataFrame | PathLike | None = None,
        *,
        epsilon: float,
        delta: float = creation.DELTA,
        region: str | None = None,
        schema: SchemaLike | None = None,
        person: str | None = None,
        weight: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Study":
        """Create a study. Without a schema, a fifth of its budget goes on drafting one privately.

        Args:
            folder: A new one. Or, without `data`, a coordinator's kit.
            data: All regions' rows: a DataFrame, or the path of a file.
            epsilon: The budget for all questions together.
            delta: The budget's δ.
            region: The column that says where a row belongs.
            schema: The public ranges and categories: a file, or a dict with the file's keys.
            person: The column that says whose row it is. ε then protects people.
            weight: The column of survey weights.
            settings: Other keys of `dataset`, such as "dataset.rows_per_person" or "dataset.drop".

        Example:
            >>> staff = pandas.read_csv("staff.csv")
            >>> fedpriv.Study.create("leavers", staff, epsilon=3, region="region")
            fedpriv.Study('leavers')
        """
        frame = data if isinstance(data, pd.DataFrame) else None
        if not isinstance(data, pd.DataFrame | str | os.PathLike | None):
            raise FedprivError(
                f"The data is a {type(data).__name__}.", "Pass a pandas DataFrame or a path."
            )
        named: dict[str, object] = {"path": data if frame is None else None, "schema": schema}
        named |= {"region": region, "person": person, "weight": weight}
        values = {f"dataset.{key}": value for key, value in named.items() if value is not None}
        call = Call.of(creation.dataset_values({**(settings or {}), **values}))
        creation.create_study(
            Path(folder), frame, call.settings.dataset, epsilon, delta, call.schema
        )
        return cls(folder)

    def __repr__(self) -> str:
        return f"fedpriv.Study({str(self.path)!r})"

    def _repr_html_(self) -> str:
        from fedpriv.report.study.account import budget_sentence

        return f"<p>{escape(budget_sentence(self._folder.account()))}</p>{self.questions.to_html()}"

    @property
    def path(self) -> Path:
        """The study's folder. It holds the real rows, so keep it private."""
        return self._folder.path

    @property
    def schema(self) -> dict[str, Any]:
        """The declared or drafted schema, as a dict."""
        return self._folder.schema.to_dict()

    @property
    def epsilon(self) -> float:
        """The whole budget."""
        return self._folder.ledger.read().budget.epsilon

    @property
    def spent(self) -> float:
        """The ε of all answers so far. It is less than the sum of theirs."""
        return self._folder.account().spent

    @property
    def left(self) -> float:
        """The largest ε that one more question can have."""
        return self._folder.account().left

    @property
    def questions(self) -> pd.DataFrame:
        """What was asked: each question's ε by itself, and the fraction of the budget it took."""
        from fedpriv.report.study.account import question_rows

        columns = ["number", "question", "epsilon", "of_budget", "time"]
        rows = question_rows(self._folder.account())
        return pd.DataFrame(rows, columns=columns).set_index("number")

    def table(
        self,
        by: str | Sequence[str] = (),
        *,
        epsilon: float | None = None,
        margin: float | None = None,
        **statistic: Any,
    ) -> pd.DataFrame:
        """Return a row for each cell: the columns of `by`, then estimate, low and high.

        `low` and `high` are the ends of a 95% interval. The frame's `attrs` say what it covers.

        Args:
            by: The columns to break the rows down by. The region is one.
            epsilon: What the question may cost.
            margin: In place of `epsilon`: the widest margin that a figure may have.
            **statistic: The other arguments of `tables`, such as `mean`, `share` or `where`.

        Example:
            >>> means = study.table(["gender"], mean="salary", epsilon=0.5)
            >>> list(means.columns)
            ['gender', 'estimate', 'low', 'high']
        """
        return self.tables([by], epsilon=epsilon, margin=margin, **statistic)[0]

    def tables(
        self,
        by: Sequence[str | Sequence[str]],
        *,
        epsilon: float | None = None,
        margin: float | None = None,
        share: bool = False,
        total: str | None = None,
        mean: str | None = None,
        median: str | None = None,
        quantile: tuple[str, float] | None = None,
        where: str | Sequence[str] | Mapping[str, Any] = (),
        cuts: Mapping[str, Sequence[float]] | None = None,
        weighted: bool = True,
    ) -> list[pd.DataFrame]:
        """Return several tables for one ε. They are planned together, and add up with one another.

        The figures are counts, unless another statistic is named.

        Args:
            by: Each table's columns.
            epsilon: What all the tables together may cost.
            margin: In place of `epsilon`: the widest margin that a figure may have.
            share: Give each cell as a share of the rows that agree in all but the last column.
            total: The number to add up.
            mean: The number to average.
            median: The number whose median to give.
            quantile: A number and a fraction, such as ("salary", 0.9).
            where: Conditions that a row must meet, such as "grade=senior" or "age>=30".
            cuts: Where to cut a number into ranges. By default at round values.
            weighted: Whether to use the study's survey weights.

        Example:
            >>> by = [["gender", "quit"], ["grade", "quit"]]
            >>> by_gender, by_grade = study.tables(by, share=True, where="age>=30", epsilon=0.5)
        """
        statistic = {"share": share, "total": total, "mean": mean, "median": median}
        more = {"quantile": quantile, "where": where, "cuts": cuts, "weighted": weighted}
        question = self._question(by, statistic | more)
        found = tables.ask_tables(self._folder, question, Precision(epsilon, margin))
        return [each.frame() for each in found]

    def margins(
        self,
        by: Sequence[str] | Sequence[Sequence[str]] = (),
        *,
        epsilon: float | None = None,
        margin: float | None = None,
        **statistic: Any,
    ) -> pd.DataFrame:
        """Return the margins that an ε would give, or the ε that a margin needs. It spends nothing.

        A margin is half the width of a 95% interval. The result has a row for each table.

        Args:
            by: One table's columns, or a list of several tables' columns.
            epsilon: The ε whose margins to give.
            margin: In place of `epsilon`: the margin whose ε to give.
            **statistic: The other arguments of `tables`.

        Example:
            >>> study.margins(["gender", "grade"], epsilon=0.5)["margin"].round().tolist()
            [14.0]
        """
        several = not isinstance(by, str) and any(not isinstance(each, str) for each in by)
        question = self._question(by if several else [by], statistic)
        found = tables.preview(self._folder, question, Precision(epsilon, margin))
        rows = [(m.title, m.cells, found.epsilon, m.margin, m.words) for m in found.margins]
        return pd.DataFrame(rows, columns=["table", "cells", "epsilon", "margin", "meaning"])

    def check(
        self, columns: Sequence[str] = (), *, epsilon: float | None = None, again: bool = False
    ) -> pd.DataFrame:
        """Compare the regions' data. Return a row for each fault, and for each real difference.

        Its `kind` is "empty", "unit", "codes", "swapped" or "difference". The frame's `attrs` say
        what the check could not have seen.

        Args:
            columns: Those to check. By default all.
            epsilon: What the question may cost. By default a tenth of the budget, or up to a
                quarter of a small one.
            again: Ask anew, as after a region has mended its file.

        Example:
            >>> found = study.check()
            >>> faults = found[found["kind"] != "difference"]
        """
        from fedpriv.report.study.check import frame
        from fedpriv.study.check import ask_check

        return frame(ask_check(self._folder, columns, epsilon, again))

    def regress(
        self,
        formula: str,
        *,
        epsilon: float | None = None,
        family: str | None = None,
        where: str | Sequence[str] | Mapping[str, Any] = (),
        weighted: bool = True,
    ) -> "RegressionResults":
        """Fit a regression, and return it as statsmodels does: `params`, `bse`, `summary()`.

        Args:
            formula: As in R or statsmodels, such as "log(salary) ~ gender + years". It is parsed,
                and never evaluated.
            epsilon: What the question may cost.
            family: "gaussian", "binomial" or "poisson". By default "gaussian", or "binomial" for an
                outcome of two labels.
            where: Conditions that a row must meet, such as "grade=senior" or "age>=30".
            weighted: Whether to use the study's survey weights.

        Example:
            >>> fit = study.regress("log(salary) ~ gender + years", epsilon=1)
            >>> list(fit.params.index)
            ['Intercept', 'gender[T.male]', 'years']
        """
        from fedpriv.jobs.regression.question import regression_question
        from fedpriv.report.regression.results import RegressionResults
        from fedpriv.study.regression import ask_regression

        study, region = self._folder, self._folder.declared.region_column
        question = regression_question(
            study.schema, formula, region, family=family, where=where, weighted=weighted
        )
        return RegressionResults(ask_regression(study, question, epsilon))

    def train(
        self,
        target: str,
        *,
        epsilon: float | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Run":
        """Train a model that predicts `target` from the other columns, and return its run.

        Args:
            target: A category or a number.
            epsilon: What the question may cost.
            settings: The command line's keys, to replace the defaults: shared noise, `model=auto`.

        Example:
            >>> run = study.train("quit", epsilon=1)
            >>> list(run.predict(pandas.read_csv("staff.csv")).columns)
            ['prediction', 'probability_no', 'probability_yes']
        """
        from fedpriv.api import Run, complete_and_report
        from fedpriv.models.hardware import restoring_threads
        from fedpriv.study.models import ask_model

        with restoring_threads():
            saved = ask_model(self._folder, target, epsilon, settings or {}, complete_and_report)
        return Run(saved)

    def synthesize(
        self,
        epsilon: float | None = None,
        columns: Sequence[str] | None = None,
        *,
        target: str | None = None,
        keep: Sequence[Sequence[str]] = (),
        never: Sequence[Sequence[str]] = (),
        tolerance: float | None = None,
        weighted: bool = True,
        rows: int | None = None,
        seed: int = 0,
        out: PathLike | None = None,
        compare: bool = False,
    ) -> pd.DataFrame:
        """Return synthetic rows. The same question again is free, with any `rows` and `seed`.

        Args:
            epsilon: What the question may cost.
            columns: The rows' columns. By default all, with the region.
            target: The column that models of the rows will predict.
            keep: The tables that matter most, each a list of up to three columns.
            never: Combinations that no row may have, such as [["age<16", "married=yes"]].
            tolerance: The most that a count of a kept table, or else of any pair of columns, may be
                off, as a fraction of all rows. `attrs["tolerance"]` says whether it was "met".
            weighted: Whether to use the study's survey weights.
            rows: How many to draw. By default about as many as the real ones.
            seed: Another seed draws other rows.
            out: A new CSV, Parquet, Excel, SPSS or Stata file for them, with a page beside it.
            compare: Write an internal page that shows them beside the real rows.

        Example:
            >>> rows = study.synthesize(epsilon=1, columns=["age", "grade"], rows=500)
            >>> len(rows), list(rows.columns)
            (500, ['age', 'grade'])
        """
        from fedpriv.jobs.synthesis.question import synthesis_question
        from fedpriv.report.synthesis.output import synthesize
        from fedpriv.study.synthesis.frame import Draw

        study, path = self._folder, Path(out).expanduser() if out else None
        question = synthesis_question(
            study.schema,
            study.declared.region_column,
            columns,
            target=target,
            keep=keep,
            never=never,
            tolerance=tolerance,
            weighted=weighted,
        )
        return synthesize(study, question, epsilon, Draw(rows, seed), path, compare).plain_frame()

    def attack(self, *names: str, hide_below: int = 5) -> pd.DataFrame:
        """Attack all that the study has answered, and write attacks/report.html in its folder.

        It spends nothing. It reads the rows without noise, so its results are for the curator.
        There is a row for each attack and protection, with its 95% interval and its proven limit.

        Args:
            names: Some of "membership", "rebuilding" and "audit". Without any, all.
            hide_below: The noise is compared with hiding cells that have fewer rows than this.

        Example:
            >>> counts = study.table(["age", "grade"], epsilon=0.5)
            >>> found = study.attack("membership")
        """
        from fedpriv.report.study_attacks.frame import attacks_frame
        from fedpriv.report.study_attacks.present import write_attacks_page
        from fedpriv.study.measures.dispatch import attack_study
        from fedpriv.study.measures.stored import require_unrefuted

        if not all(isinstance(name, str) for name in names):
            raise FedprivError(
                "`attack` takes each name by itself.", 'Write attack("membership", "audit").'
            )
        found = attack_study(self._folder, names, hide_below)
        write_attacks_page(self._folder, found)
        require_unrefuted(self._folder)
        return attacks_frame(found)

    def release(self, out: PathLike, about: PathLike | None = None) -> Path:
        """Write a new folder with every result and one total ε. All of it may be published.

        Args:
            out: The new folder.
            about: A file with the purpose, the controller and the sign-off. By default the study's
                about.yaml.

        Example:
            >>> counts = study.table(["grade"], epsilon=0.5)
            >>> (study.release("public") / "index.html").exists()
            True
        """
        from fedpriv.report.study.folder import release_study

        folder = Path(out).expanduser()
        release_study(self._folder, folder, Path(about).expanduser() if about else None)
        return folder

    def _question(self, by: Sequence[Any], statistic: Mapping[str, Any]) -> TableQuestion:
        if isinstance(by, str):
            raise FedprivError("`tables` takes a list of tables.", f'Write tables([["{by}"]]).')
        each = [[columns] if isinstance(columns, str) else list(columns) for columns in by]
        study = self._folder
        return table_question(study.schema, each, study.declared.region_column, **statistic)
