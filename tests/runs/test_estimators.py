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
from sklearn.ensemble import VotingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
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


# The noise exempts the first two from the checks' score limits, so the last two meet those without
# it.
@pytest.mark.drill
@parametrize_with_checks(
    [
        FederatedClassifier(schema="inferred", settings={"randomness": "seeded"}),
        FederatedRegressor(schema="inferred", settings={"randomness": "seeded"}),
        FederatedClassifier(None, mechanism="none"),
        FederatedRegressor(None, mechanism="none"),
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "A weight is no copy of its row: copies "
        "would be dealt to different regions, and the defaults go by the number of rows."
    },
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_it_works_in_the_tools_of_scikit_learn():
    pipeline = make_pipeline(FunctionTransformer(lambda x: x.drop(columns="age")), classifier())
    folds = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(pipeline, X, Y, cv=folds, scoring="roc_auc").min() > 0.9
    model = clone(classifier(settings=SHORT | {"model.regions": False})).fit(X, Y)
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
    seeded = SHORT | {"randomness": "seeded"}
    model = classifier(out="kept", settings=seeded).fit(X, Y)
    run = fedpriv.open_run("kept")
    privacy = run.summary["privacy"]
    assert model.epsilon_ == privacy["epsilon"] == pytest.approx(5, rel=0.01)
    assert model.epsilon_without_aggregation_ == privacy["epsilon_without_aggregation"] > 6
    np.testing.assert_array_equal(model.predict(X), run.predict(X)["prediction"])
    unkept = classifier(settings=seeded).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X), unkept.predict_proba(X))


def test_seeded_noise_is_asked_for_by_name_and_marked(capsys):
    seeded = classifier(settings=SHORT | {"randomness": "seeded"})
    first, second = (clone(seeded).fit(X, Y) for _ in range(2))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert "seeded_noise" in first.caveats_ and "knows the seed" in capsys.readouterr().err
    assert b"knows the seed" in first.export("model.onnx").read_bytes()
    assert classifier(epsilon=None, mechanism="none").fit(X, Y).epsilon_ == math.inf


@pytest.mark.parametrize("classes", [[1, 2, 3], ["c", "a", "b"]])
def test_classes_that_scikit_learn_has_numbered_keep_their_meaning(classes):
    y = np.array(classes)[np.digitize(X["pay"], np.quantile(X["pay"], [0.33, 0.66]))]
    schema = SCHEMA | {"target": {"column": "left", "classes": classes}}
    model = classifier(epsilon=None, mechanism="none", schema=schema, settings=None)
    folds = KFold(2, shuffle=True, random_state=0)
    found = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    assert (np.unique(y)[found.argmax(axis=1)] == y).mean() > 0.85
    assert VotingClassifier([("one", model)]).fit(X, y).score(X, y) > 0.85


def test_one_row_does_not_turn_classes_into_their_numbers():
    schema = SCHEMA | {"target": {"column": "left", "classes": [1, 2, 3]}}
    y = [0, 2.0, *np.where(Y == "yes", 2, 1)[2:].tolist()]
    model = classifier(schema=schema).fit(X, y)
    assert model.classes_.tolist() == [1, 2, 3] and model.classes_.dtype.kind == "i"


def test_one_rows_spelling_is_no_class_and_another_spelling_throughout_is_refused():
    y = np.append(Y.to_numpy(str)[1:], "UNSURE")
    assert classifier(schema=SCHEMA).fit(X, y).classes_.tolist() == ["no", "unsure", "yes"]
    with pytest.raises(ValueError, match="spelled otherwise"):
        classifier(schema=SCHEMA).fit(X, Y.str.upper())


@pytest.mark.parametrize("schema", [None, SCHEMA])
def test_sample_weights_move_the_mean_prediction(schema):
    x, y = pd.concat([X] * 3)[["region", "grade"]].assign(pay=50), pd.concat([Y] * 3)
    weights = np.where(y == "yes", 1.0, 4.0)
    seeded = SHORT | {"train.rounds": 8}
    model = classifier(schema=schema, settings=seeded).fit(x, y, sample_weight=weights)
    assert model.schema_["weight"]["max"] == 4 and model.epsilon_ <= 5
    share = np.average(y == "yes", weights=weights)
    assert model.predict_proba(x)[:, -1].mean() == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize(
    "y",
    [
        Y.where(Y.index > 0),
        [None, *(Y[1:] == "yes").tolist()],
        np.append(np.inf, Y[1:] == "yes"),
        (Y == "yes").astype("Int64").where(Y.index > 0),
    ],
    ids=["text", "list", "array", "nullable"],
)
def test_a_row_without_a_target_or_a_sound_weight_is_left_out(y, capsys):
    weights = np.append([1, -1, np.nan, np.inf], np.ones(len(X) - 4))
    model = classifier(region=None, settings=SHORT | {"dataset.weight_cap": 1})
    model.fit(X.drop(columns="region"), y, region=X["region"], sample_weight=weights)
    said = capsys.readouterr().err
    assert "Dropped 1 row whose y" in said and "Dropped 3 rows with no weight" in said
    assert len(model.classes_) == 2 and model.score(X[1:].drop(columns="region"), list(y[1:])) > 0.8


def test_weights_far_under_their_cap_are_refused():
    model = classifier(schema=SCHEMA, settings=SHORT | {"dataset.weight_cap": 5})
    with pytest.raises(ValueError, match="under 2% of their cap"):
        model.fit(X, Y, sample_weight=np.full(len(X), 0.001))


def test_a_prediction_needs_no_weight_or_region_and_importances_follow_the_columns():
    settings = SHORT | {"dataset.weight": "w", "dataset.weight_cap": 1}
    model = classifier(settings=settings).fit(X.assign(w=1), Y)
    national = model.predict_proba(X.assign(region=None))
    np.testing.assert_array_equal(model.predict_proba(X.drop(columns="region")), national)
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert importances.idxmax() == "pay" and importances.sum() == pytest.approx(1)
    assert importances["w"] == 0 < importances["region"] and "FederatedRegressor" in dir(fedpriv)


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
    feed |= {name: X[[name]].to_numpy(object) for name in ("grade", model.region)}
    (found,) = session.run(["probabilities"], feed)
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
