"""The scikit-learn estimators."""

import math
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy.federations import staff
from own_modules import Embedded
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedpriv
from fedpriv import FederatedClassifier, FederatedRegressor

STAFF = pd.concat([staff(name, 300) for name in ("East", "North", "South")], ignore_index=True)
X, Y = STAFF.drop(columns="left"), STAFF["left"]
SHORT = {"train.rounds": 3}
SCHEMA = {
    "inferred": False,
    "target": {"column": "left", "classes": ["yes", "no", "unsure"]},
    "region": {"column": "region"},
    "features": [
        {"name": "pay", "kind": "number", "min": 0, "max": np.int64(100)},
        {"name": "grade", "kind": "category", "categories": np.array(["a", "b", "c"])},
    ],
}


def classifier(**changes):
    usual = {"epsilon": 5, "region": "region", "settings": SHORT, "random_state": 0}
    return FederatedClassifier(**usual | changes)


# No check is expected to fail. The noise exempts the first two from the checks' score limits, so
# the last two meet those without it.
@pytest.mark.drill
@parametrize_with_checks(
    [
        FederatedClassifier(),
        FederatedRegressor(),
        FederatedClassifier(None, mechanism="none"),
        FederatedRegressor(None, mechanism="none"),
    ]
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_it_works_in_the_tools_of_scikit_learn():
    pipeline = make_pipeline(FunctionTransformer(lambda x: x.drop(columns="age")), classifier())
    folds = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(pipeline, X, Y, cv=folds, scoring="roc_auc").min() > 0.9
    model = clone(classifier()).fit(X, Y)
    drops = permutation_importance(model, X, Y, n_repeats=1, random_state=0).importances_mean
    assert X.columns[drops.argmax()] == model.explain()["feature"][0] == "pay"
    assert drops[0] == 0  # the region is no feature
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_a_fit_leaves_no_folder_no_row_and_no_limit_on_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    models = [classifier(schema=SCHEMA).fit(pd.concat([X] * n), pd.concat([Y] * n)) for n in (1, 2)]
    assert list(tmp_path.iterdir()) == [] and os.environ["OMP_NUM_THREADS"] == "2"
    models[0].predict(X)
    small, large = (len(pickle.dumps(each)) for each in models)
    assert abs(small - large) < 900 and small < 12_000


@pytest.mark.drill
def test_it_is_the_run_that_it_keeps_when_asked():
    model = classifier(out="kept").fit(X, Y)
    run = fedpriv.open_run("kept")
    privacy = run.summary["privacy"]
    assert model.epsilon_ == privacy["epsilon"] == pytest.approx(5, rel=0.01)
    assert model.epsilon_without_aggregation_ == privacy["epsilon_without_aggregation"] > 6
    np.testing.assert_array_equal(model.predict(X), run.predict(X)["prediction"])
    np.testing.assert_array_equal(model.predict_proba(X), classifier().fit(X, Y).predict_proba(X))


def test_the_noise_is_secure_unless_seeded_and_the_caveats_say_what_is_not_covered(capsys):
    first, second = (classifier(random_state=None, schema=SCHEMA).fit(X, Y) for _ in range(2))
    assert not np.allclose(first.predict_proba(X), second.predict_proba(X))
    assert list(first.caveats_) == ["public_sizes"]
    assert "random_state" not in capsys.readouterr().err
    assert {"seeded_noise", "inferred_schema"} < set(classifier().fit(X, Y).caveats_)
    assert "random_state seeds the noise" in capsys.readouterr().err
    assert classifier(epsilon=None, mechanism="none").fit(X, Y).epsilon_ == math.inf


def test_a_schema_decides_the_classes_and_their_probabilities_come_sorted():
    model = classifier(schema=SCHEMA, region=None).fit(X, Y)
    assert model.classes_.tolist() == ["no", "unsure", "yes"]
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == model.predict(X)).all()
    assert model.score(X, Y) > 0.8


@pytest.mark.parametrize("labels", [(False, True), (10, 9), (1.0, -1.0), ("NA", "na"), ("1", "01")])
def test_labels_keep_their_type(labels):
    y = np.array(labels)[(Y == "yes").to_numpy(int)]
    predicted = classifier().fit(X, y).predict(X)
    assert predicted.dtype == y.dtype and (predicted == y).mean() > 0.8


def test_labels_keep_their_type_under_a_schema():
    schema = SCHEMA | {"target": {"column": "left", "classes": [False, True]}}
    predicted = classifier(schema=schema).fit(X, Y == "yes").predict(X)
    assert predicted.dtype == bool and (predicted == (Y == "yes")).mean() > 0.8


def test_the_region_may_be_a_position_or_an_argument():
    numbers, regions = X[["age", "pay"]].to_numpy(), X["region"].factorize()[0]
    both = np.column_stack([numbers, regions])
    by_position = classifier(region=2).fit(both, Y)
    by_argument = classifier(region=None).fit(numbers, Y, region=regions)
    assert by_position._recipe.names == by_argument._recipe.names == ["0", "1", "2"]
    assert min(by_position.score(both, Y), by_argument.score(numbers, Y)) > 0.8


@pytest.mark.drill
def test_the_regressor_predicts_in_the_targets_units():
    y = 1000 + 20 * X["pay"]
    assert FederatedRegressor(5, region="region", random_state=0).fit(X, y).score(X, y) > 0.8


@pytest.mark.drill
def test_a_module_is_cloned_and_pickled_with_its_estimator():
    model = clone(classifier(model=Embedded, settings={"train.rounds": 10})).fit(X, Y)
    assert pickle.loads(pickle.dumps(model)).score(X, Y) > 0.8


def test_the_export_predicts_alike():
    import onnxruntime

    model = classifier().fit(X, Y)
    session = onnxruntime.InferenceSession(model.export("model.onnx"))
    feed = {name: X[[name]].to_numpy(np.float32) for name in ("age", "pay")}
    (found,) = session.run(["probabilities"], feed | {"grade": X[["grade"]].to_numpy(object)})
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"seed": 1}}, "Use `random_state`"),
        ({"settings": {"attacks": ["loss"]}}, "Give `out`"),
        ({"mechanism": "none"}, "epsilon=None"),
        ({"epsilon": None}, "epsilon=None"),
        ({"epsilon": math.nan}, "mechanism.epsilon"),
        ({"region": 4}, "4 columns"),
        ({"region": "office"}, "office"),
        ({"schema": SCHEMA | {"featurs": []}}, "Did you mean features"),
    ],
)
def test_a_mistake_is_named_and_leaves_it_unfitted(changes, cause):
    model = classifier()
    model.epsilon_ = 5
    with pytest.raises(fedpriv.FedprivError, match=cause) as refused:
        model.set_params(**changes).fit(X, Y)
    assert isinstance(refused.value, ValueError) and not hasattr(model, "epsilon_")
    assert not Path("runs").exists()
