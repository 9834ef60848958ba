"""What both estimators share: their parameters, a fit as a simulated run, and the kept model."""

import contextlib
import math
import numbers
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import (
    check_array,
    check_is_fitted,
    validate_data,
)

from fedpriv.app import engines
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.progress import notify
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.as_trained import as_trained
from fedpriv.datasets.conform import feature_values
from fedpriv.datasets.division import FederatedData
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.region_input import read_regions
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.schema_file import read_schema
from fedpriv.datasets.wording import each_once
from fedpriv.datasets.writing import Writing
from fedpriv.estimators.arguments import (
    RefusedInput,
    as_value_error,
    of_one_type,
    unused_name,
    with_a_target,
    with_weights,
)
from fedpriv.models.export import onnx_bytes, write_onnx
from fedpriv.models.module import sources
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


class FederatedEstimator(BaseEstimator):  # type: ignore[misc]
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

    @as_value_error()
    def fit(self, X: Any, y: Any, region: Any = None, sample_weight: Any = None) -> Self:
        """Train one model over the regions. Every call spends ε again.

        Args:
            X: A DataFrame of numbers, categories and dates, or an array of numbers.
            y: Each row's target.
            region: Each row's region, if no column of `X` says it.
            sample_weight: Each row's survey weight. One above the cap counts as the cap, which is
                the schema's, or settings["dataset.weight_cap"], or else found with noise.

        Returns:
            The estimator itself.
        """
        self.__dict__.pop("epsilon_", None)  # a fit that fails must not leave the last one's ε
        table, name = self._frame(X, fitting=True), getattr(y, "name", None)
        if y is None:
            raise RefusedInput(
                f"{type(self).__name__} requires y to be passed, but the target y is None.",
                "Pass it to `fit`.",
            )
        values = self._values()
        call = Call.of(values)
        is_private = call.preparation(table).is_private
        if is_private:
            table, y, region, sample_weight = with_a_target(table, y, region, sample_weight)
        if isinstance(y, list | tuple):
            y = of_one_type(y)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        y = column_or_1d(y, warn=True)
        check_consistent_length(table, y, region)
        path = call.settings.dataset.schema_file
        schema = call.schema or (read_schema(path) if path else None)
        table, values["dataset.region"] = self._with_region(table, region, schema)
        if sample_weight is not None:
            table, more = with_weights(table, sample_weight, call, schema, is_private)
            values |= more
        if not is_private and len(table) < _FEW_ROWS:
            values["dataset.test_share"] = (self.settings or {}).get("dataset.test_share", 0.0)
            if values["dataset.region"] is None and not (schema and schema.region):
                values.setdefault("dataset.regions", SMALLEST_SUM)
        target = schema.target.column if schema else unused_name(name, "y", table)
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
        """Write the model to a new ONNX file, with its encoding, calibration and threshold.

        Args:
            path: The new file. One that exists is refused.

        Returns:
            That path.
        """
        with self._model_at_hand():
            writing = self._writing or Writing.declared(self._dialect)
            content = onnx_bytes(self._schema, self._predictor, writing, self._marks)
            return write_onnx(Path(path), content)

    def _values(self) -> dict[str, Any]:
        """Return the command line's keys for these parameters."""
        more = dict(self.settings or {})
        for key in more.keys() & _PARAMETERS.keys():
            raise RefusedInput(
                f"An estimator's settings cannot hold {key}.", f"Use `{_PARAMETERS[key]}`."
            )
        other_noise = self.mechanism in ("none", "sparse") or "mechanism.noise_multiplier" in more
        if other_noise != (self.epsilon is None):
            raise RefusedInput(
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
            raise RefusedInput("The region is both a column and an argument of `fit`.", "Give one.")
        if given is not None:
            name = schema.region.column if schema and schema.region else None
            name = name or unused_name(None, "region", table)
            return table.assign(**{name: column_or_1d(np.asarray(given, object))}), name
        if not isinstance(self.region, int | np.integer):
            return table, self.region
        if not 0 <= self.region < table.shape[1]:
            raise RefusedInput(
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
        with as_value_error(), sources.given(module.path if module else None, self._module):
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
        raise RefusedInput("Attacks and baselines need a folder for their results.", "Give `out`.")
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        run = create_run(settings.replace(out=str(Path(scratch) / "run")), data)
        engines.train(run)
        score_simulation(run)
        yield run
