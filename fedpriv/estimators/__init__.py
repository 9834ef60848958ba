"""scikit-learn estimators. Each `fit` is a simulated run, of which the model and its ε are kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.division import FederatedData
from fedpriv.datasets.schema import Schema, Target
from fedpriv.datasets.writing import ClassValue, typed_labels
from fedpriv.estimators.arguments import (
    RefusedInput,
    codes_for,
)
from fedpriv.estimators.base import FederatedEstimator
from fedpriv.models.tasks.regression import Regression
from fedpriv.runs.call import Call


class FederatedClassifier(ClassifierMixin, FederatedEstimator):  # type: ignore[misc]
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
        >>> X, y = staff.drop(columns="quit"), staff["quit"]
        >>> model = fedpriv.FederatedClassifier(epsilon=1, region="region").fit(X, y)
        >>> model.classes_.tolist(), round(model.epsilon_, 1)
        (['no', 'yes'], 1.0)
        >>> model.predict(X[:3]).shape, model.predict_proba(X[:3]).shape
        ((3,), (3, 2))
        >>> effects = model.explain()
        >>> model.export("quit.onnx").name
        'quit.onnx'
    """

    _task = "classification"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.mechanism not in ("none", "sparse")
        return tags

    def predict(self, X: Any, region: Any = None) -> NDArray[Any]:
        """Return each row's label, at the threshold in `settings` if there is one.

        Args:
            X: The columns that `fit` got. It may lack those of the region and the weight.
            region: Each row's region, if no column of `X` says it. A row without a known region
                gets the national model.
        """
        outputs = self._outputs(X, region)
        predicted = self._predictor.model.task.predict(outputs, self._predictor.cut)
        return np.asarray(self._labels[predicted])

    def predict_proba(self, X: Any, region: Any = None) -> Doubles:
        """Return each row's probability of each class, in the order of `classes_`.

        Args:
            X: The columns that `fit` got. It may lack those of the region and the weight.
            region: Each row's region, if no column of `X` says it. A row without a known region
                gets the national model.
        """
        outputs = self._outputs(X, region)
        found = self._predictor.model.task.probabilities(outputs).astype(np.float64)
        return np.asarray((found / found.sum(axis=1, keepdims=True))[:, np.argsort(self._labels)])

    def _load(
        self, call: Call, table: pd.DataFrame, target: str, y: NDArray[Any], schema: Schema | None
    ) -> FederatedData:
        check_classification_targets(y)
        if schema and (codes := codes_for(schema.target, y)) is not None:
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
            raise RefusedInput("y has one class only.", "Give rows of two or more.")
        data = super()._load(call, table, target, np.char.add("class ", codes.astype(str)), None)
        values = labels[[int(each.split()[1]) for each in data.schema.classes]].tolist()
        texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values]
        named = Target(column=data.schema.target.column, classes=tuple(texts))
        kept = tuple(values) if all(isinstance(each, ClassValue) for each in values) else ()
        schema = data.schema.replace(optional_target=named)
        return replace(data, schema=schema, class_values=kept), values


class FederatedRegressor(RegressorMixin, FederatedEstimator):  # type: ignore[misc]
    """A regressor that regions train together, under differential privacy.

    Its predictions lie within the range that the schema gives the target.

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
        epsilon_: The worst region's ε for this one fit. It is infinite without a guarantee.
        epsilon_without_aggregation_: The same, if the server gets to see each region's noise share.
        caveats_: What ε does not cover, by name.
        schema_: The schema that was used, as a dict.
        feature_importances_: How much each column of `X` moves the predictions. They add up to 1.

    Example:
        >>> staff = pandas.read_csv("staff.csv")
        >>> X, y = staff.drop(columns="salary"), staff["salary"]
        >>> model = fedpriv.FederatedRegressor(epsilon=1, region="region").fit(X, y)
        >>> round(model.epsilon_, 1), model.predict(X[:3]).shape
        (1.0, (3,))
        >>> effects = model.explain()
        >>> model.export("salary.onnx").name
        'salary.onnx'
    """

    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.mechanism not in ("none", "sparse")
        return tags

    def predict(self, X: Any, region: Any = None) -> Doubles:
        """Return each row's prediction, in the units of `y`.

        Args:
            X: The columns that `fit` got. It may lack those of the region and the weight.
            region: Each row's region, if no column of `X` says it. A row without a known region
                gets the national model.
        """
        outputs, task = self._outputs(X, region), self._predictor.model.task
        assert isinstance(task, Regression)
        return task.in_own_units(task.predict(outputs))
