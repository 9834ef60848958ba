"""scikit-learn estimators. Each `fit` is a simulated run, of which the model and its ε are kept."""

import contextlib
import math
import numbers
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    validate_data,
)

from fedpriv.app import engines
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.as_trained import as_trained
from fedpriv.datasets.conform import classes_of, feature_values
from fedpriv.datasets.division import FederatedData
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.region_input import read_regions
from fedpriv.datasets.schema import Schema, Target, fold
from fedpriv.datasets.schema_file import read_schema
from fedpriv.datasets.wording import counted, each_once, listed
from fedpriv.datasets.writing import ClassValue, Writing, typed_labels
from fedpriv.models.export import onnx_bytes, write_onnx
from fedpriv.models.module import sources
from fedpriv.models.tasks.regression import Regression
from fedpriv.report.present import reported_on_failure, write_report
from fedpriv.runs import lifecycle
from fedpriv.runs.call import Call, SchemaLike
from fedpriv.runs.create import create_run
from fedpriv.runs.explain import explain
from fedpriv.runs.guarantees import marks, privacy
from fedpriv.runs.predict import publishable
from fedpriv.runs.scores import predictor_of, score_simulation
from fedpriv.store.run import SavedRun

# The fraction of rows held out to calibrate the model. A target's mean needs more than a class.
_HELD_OUT = {"classification": 0.1, "regression": 0.3}
# A smaller table that needs no protection keeps all its rows, in as few regions as can share noise.
_FEW_ROWS = 50
_FEW_TO_TELL = 4  # rows, as to whether y holds classes or their numbers
_PARAMETERS = {
    "mechanism.epsilon": "epsilon",
    "mechanism.delta": "delta",
    "mechanism": "mechanism",
    "mechanism.name": "mechanism",
    "model": "model",
    "model.name": "model",
    "dataset.region": "region",
    "dataset.schema": "schema",
    "dataset.target": "y",
    "seed": "random_state",
    "out": "out",
}


class _Refused(FedprivError, ValueError):
    """scikit-learn's tools expect a ValueError for input that cannot be used."""


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except FedprivError as error:
        raise _Refused(error.cause, error.fix) from error.__cause__


class _Federated(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]
    _writing: Writing | None = None  # what may be published of how `X` was written

    def __init__(
        self,
        epsilon: float | None = 1.0,
        *,
        delta: float = 1e-5,
        region: str | int | None = None,
        schema: SchemaLike | None = None,
        model: sources.Source = "auto",
        mechanism: str = "distributed",
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.region = region
        self.schema = schema
        self.model = model
        self.mechanism = mechanism
        self.settings = settings
        self.random_state = random_state
        self.out = out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "epsilon_")

    @_as_value_error()
    def fit(self, X: Any, y: Any, region: Any = None, sample_weight: Any = None) -> Self:
        """Train one model over the regions. Every call spends ε again.

        Args:
            X: A DataFrame of numbers, categories and dates, or an array of numbers.
            y: Each row's target.
            region: Each row's region, if no column of `X` says it.
            sample_weight: Each row's survey weight. One above the cap counts as the cap, which is
                the schema's, or settings["dataset.weight_cap"], or else found with noise.
        """
        self.__dict__.pop("epsilon_", None)  # a fit that fails must not leave the last one's ε
        table, name = self._frame(X, fitting=True), getattr(y, "name", None)
        if y is None:
            raise _Refused(
                f"{type(self).__name__} requires y to be passed, but the target y is None.",
                "Pass it to `fit`.",
            )
        values = self._values()
        call = Call.of(values)
        is_private = call.preparation(table).is_private
        if is_private:
            table, y, region, sample_weight = _with_a_target(table, y, region, sample_weight)
        if isinstance(y, list | tuple):
            y = _of_one_type(y)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        y = column_or_1d(y, warn=True)
        check_consistent_length(table, y, region)
        path = call.settings.dataset.schema_file
        schema = call.schema or (read_schema(path) if path else None)
        table, values["dataset.region"] = self._with_region(table, region, schema)
        if sample_weight is not None:
            table, more = _with_weights(table, sample_weight, call, schema, is_private)
            values |= more
        if not is_private and len(table) < _FEW_ROWS:
            values["dataset.test_share"] = (self.settings or {}).get("dataset.test_share", 0.0)
            if values["dataset.region"] is None and not (schema and schema.region):
                values.setdefault("dataset.regions", SMALLEST_SUM)
        target = schema.target.column if schema else _unused(name, "y", table)
        call = Call.of(values | {"dataset.target": target})
        data = self._load(call, table, target, y, schema)
        with call.running(), _trained(call, data) as run:
            found, self._predictor, self._marks = privacy(run), predictor_of(run), marks(run)
        self._recipe, self._module, self._schema = run.recipe, call.module, data.schema
        self._dialect = call.settings.dataset
        self._writing = data.writing and publishable(data.writing, data.schema, call.settings)
        self.schema_ = data.schema.to_dict()
        # These two are about the figures in a run's folder.
        about_folder = () if self.out else ("measurements", "no_test_rows")
        self.caveats_ = {
            key: text for key, text in found.caveats.items() if key not in about_folder
        }
        if "seeded_noise" in self.caveats_:
            notify(self.caveats_["seeded_noise"])
        alone = found.epsilon_without_aggregation if found.colluders else found.epsilon
        self.epsilon_without_aggregation_ = math.inf if alone is None else alone
        self.epsilon_ = math.inf if found.epsilon is None else found.epsilon
        return self

    @property
    def feature_importances_(self) -> Doubles:
        """Each column's fraction of all effects' sizes. It spends no budget."""
        found = self.explain().groupby("feature")["importance"].first()
        names = [fold(name) for name in self._names]
        sizes = found.rename(fold).reindex(names, fill_value=0.0).to_numpy(float)
        return np.asarray(sizes / (sizes.sum() or 1.0))

    @property
    def _names(self) -> list[str]:
        """The names that the schema has for the columns of `X`."""
        numbered = (f"x{at}" for at in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def explain(self) -> pd.DataFrame:
        """Return each feature's effect, as `Run.explain` does. It spends no budget."""
        with self._model_at_hand():
            return explain(self._predictor, self._schema).to_frame()

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model to a new ONNX file, with its encoding, calibration and threshold."""
        with self._model_at_hand():
            writing = self._writing or Writing.declared(self._dialect)
            content = onnx_bytes(self._schema, self._predictor, writing, self._marks)
            return write_onnx(Path(path), content)

    def _values(self) -> dict[str, Any]:
        """Return the command line's keys for these parameters."""
        more = dict(self.settings or {})
        for key in more.keys() & _PARAMETERS.keys():
            raise _Refused(
                f"An estimator's settings cannot hold {key}.", f"Use `{_PARAMETERS[key]}`."
            )
        other_noise = self.mechanism in ("none", "sparse") or "mechanism.noise_multiplier" in more
        if other_noise != (self.epsilon is None):
            raise _Refused(
                "Either epsilon sets the noise, or mechanism.noise_multiplier, or there is none.",
                "Set epsilon=None only with that setting, or with mechanism='none' or 'sparse'.",
            )
        seed = self.random_state
        if not (seed is None or isinstance(seed, numbers.Integral)):
            seed = check_random_state(seed).randint(2**31)
        usual = {"attacks": [], "trainer": "fused", "dataset.test_share": _HELD_OUT[self._task]}
        own = {
            **{"dataset": "table", "dataset.task": self._task, "dataset.schema": self.schema},
            **{"mechanism.epsilon": self.epsilon, "mechanism.delta": self.delta},
            **{"mechanism": self.mechanism, "model": self.model},
            **{"seed": seed or 0, "out": self.out},
        }
        return usual | more | own

    def _frame(self, X: Any, fitting: bool) -> pd.DataFrame:
        """Return `X` with the names that the schema has for its columns."""
        if isinstance(X, pd.DataFrame):
            X = X if fitting else self._with_unused_columns(X)
            validate_data(self, X, reset=fitting, skip_check_array=True)
        else:
            least = 2 if fitting else 1
            X = validate_data(
                self, X, reset=fitting, ensure_all_finite="allow-nan", ensure_min_samples=least
            )
        return pd.DataFrame(X).set_axis(self._names, axis=1).reset_index(drop=True)

    def _with_unused_columns(self, X: pd.DataFrame) -> pd.DataFrame:
        """A prediction needs no weight, region or person, so `X` may lack those columns."""
        features = {fold(feature.name) for feature in self._schema.features}
        lacking = {name for name in self._names if fold(name) not in features} - set(X.columns)
        if lacking and [name for name in self._names if name not in lacking] == list(X.columns):
            return X.reindex(columns=self._names)
        return X

    def _with_region(
        self, table: pd.DataFrame, given: Any, schema: Schema | None
    ) -> tuple[pd.DataFrame, str | None]:
        """Return the table, and the name of its column of regions."""
        if given is not None and self.region is not None:
            raise _Refused("The region is both a column and an argument of `fit`.", "Give one.")
        if given is not None:
            name = schema.region.column if schema and schema.region else None
            name = name or _unused(None, "region", table)
            return table.assign(**{name: column_or_1d(np.asarray(given, object))}), name
        if not isinstance(self.region, int | np.integer):
            return table, self.region
        if not 0 <= self.region < table.shape[1]:
            raise _Refused(
                f"region is {self.region}, and X has {table.shape[1]} columns.",
                "Give a column's name, or its position from 0.",
            )
        return table, table.columns[self.region]

    def _load(
        self, call: Call, table: pd.DataFrame, target: str, y: NDArray[Any], schema: Schema | None
    ) -> FederatedData:
        return call.preparation(table.assign(**{target: y}), verbatim=True).data()

    @contextlib.contextmanager
    def _model_at_hand(self) -> Iterator[None]:
        check_is_fitted(self)
        module = self._recipe.architecture.module
        with _as_value_error(), sources.given(module.path if module else None, self._module):
            yield

    def _outputs(self, X: Any, region: Any) -> Floats:
        with self._model_at_hand():
            frame, regions = self._frame(X, fitting=False), self._predictor.regions
            if regions and region is not None:
                check_consistent_length(frame, region)
                frame = frame.assign(**{regions.column: column_or_1d(np.asarray(region, object))})
            whole = from_frame(frame, self._dialect)
            table = as_trained(whole, self._schema, self._writing or Writing())
            values, notices = feature_values(table, Encoding(self._schema))
            if regions:
                places, about_regions = read_regions(whole, self._schema, regions)
                values = [*values, places]
                if whole.find(regions.column):  # `X` is allowed to lack it
                    notices += about_regions
            for notice in each_once([*table.notices, *notices]):
                warnings.warn(notice, stacklevel=3)
            return self._predictor.outputs_for(self._schema, values)


class FederatedClassifier(ClassifierMixin, _Federated):  # type: ignore[misc]
    """A classifier that regions train together, under differential privacy.

    Args:
        epsilon: What one `fit` may spend in each region. None leaves the noise to `settings`.
        delta: The guarantee's δ.
        region: The name or position of the column that says where a row belongs. Without it, and
            without one in `fit` or the schema, regions are simulated.
        schema: The public ranges and categories, as a dict or a file. Without it they are
            drafted privately, within `epsilon`. "inferred" reads them off the rows, for exploring:
            `epsilon_` is then infinite.
        model: A name such as "additive", or a torch module or its class.
        mechanism: How the noise is added, as on the command line.
        settings: Further keys of the command line, as in {"train.rounds": 20}.
        random_state: Decides the split and the initial weights, and never the noise.
        out: A new folder, to keep the run and its report in.

    Attributes:
        classes_: The labels, sorted, in the type that `y` had.
        epsilon_: The worst region's ε for this one fit. It is infinite without a guarantee.
        epsilon_without_aggregation_: The same, if the server gets to see each region's noise share.
        caveats_: What ε does not cover, by name.
        schema_: The schema that was used, as a dict.
        feature_importances_: How much each column of `X` moves the predictions. They add up to 1.

    Example:
        >>> staff = pandas.read_csv("staff.csv")
        >>> model = fedpriv.FederatedClassifier(epsilon=1, region="region")
        >>> model.fit(staff.drop(columns="left"), staff["left"]).classes_.tolist()
        ['no', 'yes']
    """

    _task = "classification"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.mechanism not in ("none", "sparse")
        return tags

    def predict(self, X: Any, region: Any = None) -> NDArray[Any]:
        """Return each row's label, at the threshold in `settings` if there is one.

        `region` is as in `fit`. A row without a known region gets the national model.
        """
        outputs = self._outputs(X, region)
        predicted = self._predictor.model.task.predict(outputs, self._predictor.cut)
        return np.asarray(self._labels[predicted])

    def predict_proba(self, X: Any, region: Any = None) -> Doubles:
        """Return (row, class), in the order of `classes_`. `region` is as in `predict`."""
        outputs = self._outputs(X, region)
        found = self._predictor.model.task.probabilities(outputs).astype(np.float64)
        return np.asarray((found / found.sum(axis=1, keepdims=True))[:, np.argsort(self._labels)])

    def _load(
        self, call: Call, table: pd.DataFrame, target: str, y: NDArray[Any], schema: Schema | None
    ) -> FederatedData:
        check_classification_targets(y)
        if schema and (codes := _codes_for(schema.target, y)) is not None:
            decoded = pd.Series(y).map(dict(zip(codes, schema.classes, strict=True))).to_numpy()
            data, values = super()._load(call, table, target, decoded, schema), list(codes)
        elif schema or call.preparation(table).is_private:
            data = super()._load(call, table, target, y, schema)
            values = typed_labels(data.schema.target, y)
        else:
            data, values = self._load_inferring(call, table, target, y)
        self._labels = pd.Index(values).to_numpy()
        if y.dtype.kind == "U":  # at their own width: that of `y` would tell of its longest
            self._labels = self._labels.astype(str)
        elif y.dtype.kind == "f" and self._labels.dtype.kind in "if":
            self._labels = self._labels.astype(y.dtype)
        self.classes_ = np.sort(self._labels)
        return data

    def _load_inferring(
        self, call: Call, table: pd.DataFrame, target: str, y: NDArray[Any]
    ) -> tuple[FederatedData, list[Any]]:
        """Return the data with each of `y`'s values as a class, and those values."""
        # Read as a table's cells, NA would be missing, and a the same as A. Stand-ins are not.
        labels, codes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise _Refused("y has one class only.", "Give rows of two or more.")
        data = super()._load(call, table, target, np.char.add("class ", codes.astype(str)), None)
        values = labels[[int(each.split()[1]) for each in data.schema.classes]].tolist()
        texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values]
        named = Target(column=data.schema.target.column, classes=tuple(texts))
        kept = tuple(values) if all(isinstance(each, ClassValue) for each in values) else ()
        schema = data.schema.replace(optional_target=named)
        return replace(data, schema=schema, class_values=kept), values


def _codes_for(target: Target, y: NDArray[Any]) -> NDArray[Any] | None:
    """Return each class's code, if `y` holds codes: scikit-learn's ensembles and cross-validation
    number the sorted classes from 0 before they call `fit`."""
    if y.dtype.kind not in "iu" or target.threshold is not None:
        return None
    column = from_frame(pd.DataFrame({target.column: y})).columns[0]
    is_label = (classes_of(column, target, []) >= 0)[column.index]
    is_code = (y >= 0) & (y < len(target.classes))
    only_codes, only_labels = (is_code & ~is_label).sum(), (is_label & ~is_code).sum()
    # Between the two readings lies a refusal, so that one row never turns one into the other.
    if only_codes < _FEW_TO_TELL or only_labels > _FEW_TO_TELL:
        return None
    if _FEW_TO_TELL in (only_codes, only_labels):
        raise _Refused(
            f"y may hold the classes {listed(target.classes)}, or their numbers from 0.",
            "Remove the rows whose y is none of the classes.",
        )
    notify(f"y is read as the numbers, from 0, of the sorted classes {listed(target.classes)}.")
    return np.argsort(np.argsort(typed_labels(target, y)))


class FederatedRegressor(RegressorMixin, _Federated):  # type: ignore[misc]
    """A regressor that regions train together, under differential privacy.

    It has the parameters and attributes of `FederatedClassifier`, but for `classes_`. Its
    predictions lie within the range that the schema gives the target.

    Example:
        >>> staff = pandas.read_csv("staff.csv")
        >>> model = fedpriv.FederatedRegressor(epsilon=1, region="region")
        >>> round(model.fit(staff.drop(columns="age"), staff["age"]).epsilon_, 1)
        1.0
    """

    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.mechanism not in ("none", "sparse")
        return tags

    def predict(self, X: Any, region: Any = None) -> Doubles:
        """Return each row's prediction, in the units of `y`.

        `region` is as in `fit`. A row without a known region gets the national model.
        """
        outputs, task = self._outputs(X, region), self._predictor.model.task
        assert isinstance(task, Regression)
        return task.in_own_units(task.predict(outputs))


@contextlib.contextmanager
def _trained(call: Call, data: FederatedData) -> Iterator[SavedRun]:
    """Yield the trained run. Unless it is to be kept, it lies in a private temporary folder."""
    settings = call.settings
    if settings.out:
        run = create_run(settings, data)
        with reported_on_failure(run):
            lifecycle.complete(run)
        write_report(run)
        yield run
        return
    if settings.attacks or settings.baselines or settings.leakage.trials:
        raise _Refused("Attacks and baselines need a folder for their results.", "Give `out`.")
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        run = create_run(settings.replace(out=str(Path(scratch) / "run")), data)
        engines.train(run)
        score_simulation(run)
        yield run


def _with_a_target(table: pd.DataFrame, y: Any, *others: Any) -> tuple[Any, ...]:
    """Return the arguments of `fit` without the rows whose target is missing or infinite.

    scikit-learn would refuse them all, and under an ε no single row may decide that.
    """
    cells = np.asarray(y, object)
    if cells.shape not in ((len(table),), (len(table), 1)):
        return table, y, *others  # scikit-learn's checks say what is wrong with it
    targets = pd.Series(cells.ravel())
    lacking = (targets.isna() | targets.isin([math.inf, -math.inf])).to_numpy()
    if not lacking.any():
        return table, y, *others
    if lacking.all():
        raise _Refused("y is missing or infinite in every row.", "Pass each row's target.")
    check_consistent_length(table, *(each for each in others if np.ndim(each)))
    notify(f"Dropped {counted(lacking.sum())} whose y is missing or infinite.")
    rows = np.flatnonzero(~lacking)
    kept = (_safe_indexing(each, rows) if np.ndim(each) else each for each in (y, *others))
    return table.iloc[rows].reset_index(drop=True), *kept


def _of_one_type(values: Sequence[Any]) -> NDArray[Any]:
    """Return a list as an array of its commonest type. NumPy would let any one value decide."""
    usual = Counter(map(type, values)).most_common(1)
    if not usual or usual[0][0] not in (int, bool):
        return np.asarray(values)
    whole = [value for value in values if isinstance(value, numbers.Real) and value % 1 == 0]
    return np.asarray(values, usual[0][0] if len(whole) == len(values) else None)


def _with_weights(
    table: pd.DataFrame, given: Any, call: Call, schema: Schema | None, is_private: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table with a column of weights, and the settings that name it."""
    dataset, rule = call.settings.dataset, schema.weight if schema else None
    if is_private and np.shape(given) == (len(table),):
        weights = np.asarray(given)  # read as a file's column is, where a bad one drops its row
    else:
        weights = _check_sample_weight(given, np.empty((len(table), 0)), ensure_non_negative=True)
    name = dataset.weight or (rule.column if rule else _unused(None, "sample_weight", table))
    if name in table.columns:
        raise _Refused(f"The weights are both the column {name} and `sample_weight`.", "Give one.")
    more: dict[str, Any] = {"dataset.weight": name}
    if not (is_private or rule or dataset.weight_cap):
        more["dataset.weight_cap"] = float(weights.max())
    return table.assign(**{name: weights}), more


def _unused(name: object, otherwise: str, table: pd.DataFrame) -> str:
    """Return a name for a new column of the table."""
    found, taken = name if isinstance(name, str) and name.strip() else otherwise, table.columns
    while fold(found) in map(fold, taken):
        found += "_"
    return found
