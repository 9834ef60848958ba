"""Synthetic rows as a study's user meets them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from deploy.federations import NAMES, LoopbackFederation
from deploy.federations import staff as staff_of
from study.studies import OFFICES, SCHEMA, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.privacy.policy import Policy
from fedpriv.store.run import SavedRun

FEW = ["grade", "quit"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_rows_are_in_the_tables_own_terms_and_more_cost_nothing():
    real = staff().assign(
        hired=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(4000) % 300, "D"),
        floor=np.where(np.arange(4000) % 4, np.arange(4000) % 3, np.nan),
    )
    more = [
        {"name": "hired", "kind": "date", "min": "2020-01-01", "max": "2020-12-31"},
        {"name": "floor", "kind": "category", "categories": [0, 1, 2]},
    ]
    study = new_study(data=real, schema=SCHEMA | {"features": SCHEMA["features"] + more})
    rows = study.synthesize(epsilon=2)
    assert list(rows) == list(real) and rows.attrs["synthetic"]
    assert [each.kind for each in rows.dtypes] == list("OOifOMi")
    assert set(rows["office"]) == set(OFFICES) and set(rows["gender"]) == {"f", "m"}
    assert rows["floor"].isna().mean() == pytest.approx(0.25, abs=0.03)
    assert rows["hired"].mean() - real["hired"].mean() == pytest.approx(
        pd.Timedelta(0), abs=pd.Timedelta(days=10)
    )
    assert rows["salary"].corr(rows["grade"]) > 0.9
    assert study.spent == pytest.approx(2, abs=0.02)
    spent, again = study.spent, fedpriv.Study("pay")
    assert again.synthesize(epsilon=2).equals(rows)
    assert len(again.synthesize(rows=7, seed=1)) == 7 and again.spent == spent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 30}, "Nothing was spent"),
        ({"epsilon": None}, "needs an ε"),
        ({"columns": []}, "from 1 to 60 columns"),
        ({"columns": ["grde"]}, "Did you mean grade"),
        ({"target": "salary"}, "not among"),
        ({"keep": FEW}, "each a list"),
        ({"never": ["grade=1"]}, "list of conditions"),
        ({"never": [["quit=maybe"]]}, "no public value"),
        ({"never": [["quit=yes"], ["quit!=yes"]]}, "hardly any row"),
        ({"never": [{"salary": range(20_000, 20_100, 2)}], "columns": None}, "more than 40"),
        ({"tolerance": 5}, "between 0 and 1"),
        ({"tolerance": 1e-5}, "the noise alone"),
        ({"rows": 0}, "number of rows"),
        ({"rows": 10**8}, "50,000,000"),
        ({"rows": 2**20, "out": "rows.xlsx"}, "1,048,575"),
        ({"seed": -1}, "seed"),
        ({"out": "rows.txt"}, "format"),
        ({"out": "pay/study.json/rows.csv"}, "Cannot"),
        ({"out": "taken.csv"}, "overwrites nothing"),
    ],
)
def test_a_mistake_is_refused_and_spends_nothing(options, message):
    Path("taken.csv").write_text("mine")
    study = new_study(data=staff(200), schema=SCHEMA | {"sizes": dict.fromkeys(OFFICES, 50)})
    with pytest.raises(fedpriv.FedprivError, match=message):
        study.synthesize(**{"epsilon": 1, "columns": FEW} | options)
    assert study.spent == 0 and study.questions.empty


def test_a_wrong_rule_in_the_schema_is_refused_before_there_is_a_study():
    with pytest.raises(fedpriv.FedprivError, match="no column age"):
        new_study(schema=SCHEMA | {"impossible": [["age<16", "quit=yes"]]})
    assert not Path("pay").exists()


def test_people_are_protected_as_people():
    real = staff().assign(id=np.arange(4000) // 4)
    study = new_study(data=real, schema=SCHEMA | {"person": {"column": "id", "max_rows": 4}})
    assert list(study.synthesize(1, FEW)) == FEW == list(study.synthesize(rows=5))
    log = SavedRun.open(study.path / "questions/1").log()
    noises = [query.noise for each in log.requests for query in each.queries.values()]
    mu = np.linalg.norm([4 / each.noise_multiplier for each in noises])
    assert mu == pytest.approx(0.268, rel=0.01)


def test_an_interrupted_question_is_finished_for_what_it_would_have_cost(monkeypatch):
    study = new_study()

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Synthesize, "_main", property(interrupt))
        study.synthesize(1, FEW)
    assert len(study.synthesize(1, FEW)) > 3800 and study.spent == pytest.approx(1, abs=0.01)
    assert len(study.questions) == 1


def test_the_command_its_pages_and_the_release(capsys):
    hostile = staff().rename(columns={"gender": "<b>synthetic"})
    features = [SCHEMA["features"][0] | {"name": "<b>synthetic"}, *SCHEMA["features"][1:]]
    study = new_study(data=hostile, schema=SCHEMA | {"features": features})
    study.table(FEW, epsilon=0.5)
    ask = ["synthesize", "pay", "rows.csv", "--epsilon", "1", "--columns", "<b>synthetic", *FEW]
    assert main([*ask, "--keep", *FEW, "--tolerance", "0.05", "--compare"]) == 0
    assert "meet the tolerance of 5%" in " ".join(capsys.readouterr().out.split())
    rows, page = pd.read_csv("rows.csv"), Path("rows.csv.html").read_text()
    assert set(rows["synthetic"]) == {"yes"}
    assert "1 earlier table" in page and "<b>synthetic" not in page and "ε = 1.1" in page
    internal = Path("pay/private/synthetic-beside-real.html")
    assert "4,000" in internal.read_text() and internal.stat().st_mode & 0o077 == 0
    assert study.synthesize(0.3, FEW, tolerance=0.001).attrs["tolerance"] != "met"
    study.release("public")
    assert "data_product_type: Dataset" in Path("public/guarantee.yaml").read_text()
    assert [each.name for each in Path("public/synthetic").iterdir()] == ["synthetic-1.csv"]
    assert pd.read_csv("public/synthetic/synthetic-1.csv").equals(rows)
    assert "They are not published" in Path("public/index.html").read_text()


@pytest.mark.parametrize(("codebook", "codes"), [("public", [5, 8]), (None, [1, 2])])
def test_a_files_own_codes_are_used_only_if_they_are_public(codebook, codes):
    real = staff(500).assign(quit=lambda rows: np.where(rows["quit"] == "no", 5, 8))
    pyreadstat.write_sav(real, "real.sav", variable_value_labels={"quit": {5: "no", 8: "yes"}})
    study = new_study(data="real.sav", settings={"dataset.codebook": codebook} if codebook else {})
    study.synthesize(1, ["quit"], out="rows.sav")
    labels = pyreadstat.read_sav("rows.sav")[1].variable_value_labels["quit"]
    assert labels == dict(zip(codes, ["no", "yes"], strict=True))


def test_on_nodes_that_share_the_noise(tmp_path, monkeypatch):
    federation = LoopbackFederation.create(tmp_path / "kits", 4, Policy.proposed(4.0, 1e-5))
    monkeypatch.setattr(session, "connect", federation.connect)
    roster.pin_all(federation.regions)
    study, columns = fedpriv.Study(federation.coordinator.folder), ["region", "pay", "left"]
    with pytest.raises(fedpriv.FedprivError, match="regions' own machines"):
        study.synthesize(3, columns, compare=True)
    rows, real = study.synthesize(study.left, columns), pd.concat(map(staff_of, NAMES))
    means = [frame.groupby("left")["pay"].mean().tolist() for frame in (rows, real)]
    assert means[0] == pytest.approx(means[1], abs=4) and set(rows["region"]) == set(NAMES)
    assert [len(kit.ledger().spends()) for kit in federation.regions.values()] == [3] * 4
    assert study.spent == pytest.approx(3.92, abs=0.01)
