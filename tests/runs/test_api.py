import numpy as np
import pandas as pd
import pytest

import fedpriv

QUICK = {"trainer": "fused", "train.rounds": 10, "attacks": []}


@pytest.fixture
def staff():
    generator = np.random.default_rng(0)
    age = generator.integers(20, 65, 1500)
    return pd.DataFrame(
        {
            "office": generator.choice(["Este", "Norte", "Sur"], 1500),
            "age": age,
            "grade": generator.choice(list("ABC"), 1500),
            "retires": np.where(age > 45, "soon", "later"),
        }
    )


def test_a_frame_goes_in_and_frames_come_out(staff, tmp_path):
    settings = {**QUICK, "mechanism.epsilon": 4}
    run = fedpriv.train(
        staff, target="retires", region="office", out=tmp_path / "r", settings=settings
    )
    assert list(run.utility.index) == list(run.privacy.index) == ["Este", "Norte", "Sur"]
    assert run.privacy["epsilon"].between(3.99, 4).all()
    assert run.schema["cost"] and not run.schema["inferred"]
    assert run.attacks.empty
    assert run.attack("loss").loc["loss", "auc"] == pytest.approx(0.5, abs=0.08)

    predicted = fedpriv.open_run(run.path).predict(staff[["grade", "age"]])
    assert (predicted["prediction"] == staff["retires"]).mean() > 0.85


def test_no_guarantee_reads_as_infinite_and_not_as_missing():
    run = fedpriv.train(settings={**QUICK, "dataset.rows": 700, "mechanism": "none"})
    assert np.isinf(run.privacy["epsilon"]).all()


def test_a_mistake_raises_the_one_error_type(staff):
    with pytest.raises(fedpriv.FedprivError, match=r"Did you mean mechanism\.epsilon"):
        fedpriv.train(staff, target="retires", settings={"epsilon": 1})
    with pytest.raises(fedpriv.FedprivError, match="retired"):
        fedpriv.train(staff, target="retired")


def test_numpy_values_are_settings_too():
    settings = {
        "train.rounds": np.int64(2),
        "mechanism.noise_multiplier": np.float32(1.5),
        "model.hidden": np.array([4]),
        "dataset.rows": np.uint16(700),
        "baselines": np.False_,
        "trainer": np.str_("fused"),
        "attacks": [],
    }
    run = fedpriv.train(settings=settings)
    assert run.summary["training"]["rounds"] == 2
    assert set(run.privacy["noise_multiplier"]) == {1.5}
