"""A study's release: every answer, one true ε, and nothing that ε does not cover."""

import csv
import itertools
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml
from deploy.federations import LoopbackFederation
from report.test_registry import RULES, require
from scipy.optimize import brentq
from scipy.stats import norm
from study.studies import QUICK, SCHEMA, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.jobs.tables.job import Tables
from fedpriv.privacy.policy import Policy
from fedpriv.study.folder import StudyFolder
from fedpriv.study.release import study_facts

pytestmark = pytest.mark.usefixtures("undrawn")


def delta_of(mu, epsilon):
    """Of a Gaussian release, in closed form."""
    return norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)


def mu_of(epsilon):
    return brentq(lambda mu: delta_of(mu, epsilon) - 1e-5, 0.02, 2)


def gaussian_epsilon(mu):
    return brentq(lambda epsilon: delta_of(mu, epsilon) - 1e-5, 0, 50)


def text_of(release):
    html = (Path(release) / "index.html").read_text().partition("</style>")[2]
    return " ".join(re.sub("<[^>]*>", " ", html).split())


def entry_of(release):
    return yaml.safe_load((Path(release) / "guarantee.yaml").read_text())


def stated(release):
    return entry_of(release)["deployment"]["privacy_loss"]["privacy_parameters"]["epsilon"]


def all_bytes(release):
    found = {str(path): path.read_bytes() for path in Path(release).rglob("*.*")}
    with zipfile.ZipFile(Path(release) / "tables.xlsx") as book:
        return found | {name: book.read(name) for name in book.namelist()}


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """A study with a superseded question, an unfinished one, three tables and a model."""
    schema = SCHEMA | {"sizes": dict.fromkeys(["East", "North", "South", "West"], 1000)}
    study = new_study(folder=tmp_path_factory.mktemp("asked") / "pay", schema=schema)
    study.table(["gender"], mean="salary", epsilon=0.3)
    study.table(["gender"], mean="salary", epsilon=0.5)
    study.tables([["grade", "quit"], ["office"]], epsilon=0.5)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Tables, "result", lambda job: 1 / 0)
        study.table(["quit"], epsilon=0.4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.report.present.write_report", lambda run: None)
        patch.setattr("fedpriv.report.toolkit.style.Chart.render", lambda chart, kind: b"")
        study.train("quit", epsilon=1, settings=QUICK)
        ledger = (study.path / "ledger.json").read_bytes()
        release = study.release(study.path.with_name("public"))
    assert (study.path / "ledger.json").read_bytes() == ledger
    return study, release


def test_the_folder_has_every_answer_once(asked):
    study, release = asked
    names = {str(path.relative_to(release)) for path in release.rglob("*.*")}
    tables = {f"tables/table-{number}.csv" for number in (1, 2, 3)}
    others = {"index.html", "guarantee.yaml", "tables.xlsx", "models/model-1.onnx"}
    assert {name for name in names if "model-1-" not in name} == tables | others
    links = re.findall(r'<a [^>]*href="([^#"]+)"', (release / "index.html").read_text())
    assert tables < set(links) <= names
    best, written = study.table(["gender"], mean="salary"), release / "tables/table-1.csv"
    columns = ["estimate", "low", "high"]
    np.testing.assert_allclose(pd.read_csv(written)[columns], best[columns], rtol=1e-10)
    sheet = pd.read_excel(release / "tables.xlsx", "Table 1", header=None)
    assert {*best["estimate"].dropna().round(3)} <= {
        round(each, 3) for each in sheet[2] if isinstance(each, float | int)
    }
    said = text_of(release)
    order = ["Main points", "Table 1: Mean salary", "Model 1:", "What drives", "No attack on"]
    assert sorted(order, key=said.index) == order and "trusted curator" in said
    assert "A model predicts “quit” rightly for" in said
    assert "The records About 4,000 records, all on one machine." in said
    assert said.count("whoever runs it is a trusted curator") == 1


def test_a_models_noisier_shares_by_region_give_way_to_a_table_of_them(asked):
    assert "How the regions differ" in text_of(asked[1])
    study = fedpriv.Study(shutil.copytree(asked[0].path, "pay"))
    study.table(["office", "quit"], share=True, epsilon=0.5)
    said = text_of(study.release("public"))
    assert "How the regions differ" not in said and "sampling error comes on top" in said


def test_the_total_counts_all_that_was_asked_and_is_the_only_guarantee(asked):
    study, release = asked
    mu = np.linalg.norm([mu_of(each) for each in (0.3, 0.5, 0.5, 0.4, 1)])
    exact, said = gaussian_epsilon(mu), text_of(release)
    assert exact - 1e-6 <= stated(release) < exact + 2e-4
    everywhere = b" ".join(all_bytes(release).values()).decode(errors="ignore")
    figures = set(re.findall(r"(?<!budget of )ε (?:=|is|of) (\d[\d.]*\d)", everywhere))
    assert [float(each) for each in figures] == [np.ceil(100 * exact) / 100]
    assert "0.300 Not published: it was answered again" in said
    assert "0.400 Not published: it was not finished" in said and "0.500 Tables 2 to 3" in said
    facts = study_facts(StudyFolder.open(study.path))
    assert sum(each.fraction for each in facts.questions) == pytest.approx(1)
    for chance, bound in facts.success.items():
        assert 0.9999 < bound / norm.cdf(norm.ppf(chance) + mu) < 1.03


def test_the_entry_keeps_the_registrys_rules(asked):
    require(found := entry_of(asked[1]), RULES)
    assert found["deployment"]["deployment_model"]["model_name"] == "Central"
    assert "sum gets discrete Gaussian" in found["deployment"]["implementation"]["mechanisms"]
    assert (asked[0].path / "about.yaml").exists() and "This is a draft" in text_of(asked[1])


def test_predict_takes_a_release_with_one_model_and_names_several(asked, capsys):
    shutil.copytree(asked[1], "public")
    staff(5).to_csv("new.csv", index=False)
    assert main(["predict", "public", "new.csv"]) == 0
    assert capsys.readouterr().out.startswith("prediction,probability_no")
    shutil.copy("public/models/model-1.onnx", "public/models/model-2.onnx")
    assert main(["predict", "public", "new.csv"]) == 1
    assert "public/models/model-2.onnx for quit" in " ".join(capsys.readouterr().err.split())
    shutil.rmtree("public/models")
    assert main(["predict", "public", "new.csv"]) == 1 and "no model" in capsys.readouterr().err


def test_a_question_by_itself_and_a_study_without_answers_are_refused(asked, capsys):
    for number in (2, 5):
        assert main(["release", str(asked[0].path / f"questions/{number}"), "out"]) == 1
        assert "one question of a study" in " ".join(capsys.readouterr().err.split())
    new_study()
    assert main(["release", "pay", "out"]) == 1
    assert "no answer yet" in capsys.readouterr().err and not Path("out").exists()


def test_a_sign_off_holds_only_for_the_release_that_was_signed():
    study, numbers = new_study(data=staff(200)), itertools.count()

    def is_signed(on=None):
        if on:
            said = f"purpose: p\ncontroller: c\nsigned_off_by: A. Officer\nsigned_off_on: {on}"
            (study.path / "about.yaml").write_text(said)
        release = study.release(f"release-{next(numbers)}")
        said, basic = text_of(release), entry_of(release)["deployment"]["basic"]
        signed = "This is a draft" not in said
        assert ("A. Officer" in said) == ("A. Officer" in str(entry_of(release))) == signed
        assert (basic["publication_date"] == "2030-01-31") == signed
        return signed

    study.table([], epsilon=1)
    assert is_signed("2030-01-31") and is_signed()
    study.table([], total="grade", epsilon=0.01)  # too little to show in the page's ε
    assert not is_signed() and not is_signed()
    assert is_signed("2030-01-31 14:30")
    study.table([], epsilon=1.5)  # between the release that the officer read and the next
    assert not is_signed("2030-01-31 15:00")


def test_a_failure_leaves_no_folder(monkeypatch):
    (study := new_study()).table([], epsilon=1)
    monkeypatch.setattr("fedpriv.report.study.downloads.workbook", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        study.release("out")
    assert [path.name for path in Path().iterdir()] == ["pay"]


def test_nothing_private_is_released_and_no_label_is_markup_or_a_formula(capsys):
    labels, column = ["=1+1", "<b id=x>a</b>", "@SUM(A1)", "../../x"], "=HYPERLINK(<i>)"
    rows = staff(12_347)[["office", "salary"]].assign(**{column: np.resize(labels, 12_347)})
    rows.loc[0] = ["Quaxville", 987_654, "Zyzzyva"]
    rows.to_csv("hushed.csv", index=False)
    study = fedpriv.Study.create("pay", "hushed.csv", epsilon=3, region="office")
    study.tables([[column], ["office", column]], epsilon=1)
    study.table(["office"], total="salary", epsilon=1)
    Path("about.yaml").write_text('name: "=2+2 <script>"')
    assert main(["release", "pay", "public", "--about", "about.yaml"]) == 0
    assert f"with ε = {np.ceil(100 * study.spent) / 100:.2f}" in capsys.readouterr().out
    private = rf"Quax|Zyzz|987,?654|hushed|{re.escape(str(Path.cwd()))}|[0-9a-f]{{32}}"
    for name, content in all_bytes("public").items():
        assert not re.search(private.encode(), content), name
        if name.endswith((".html", ".xml")):
            assert not re.search(rb"<f[ >]|<script|<b id", content), name
    assert "The columns&#39; ranges and categories" in text_of("public")
    lines = list(csv.reader(Path("public/tables/table-1.csv").read_text().splitlines()))
    assert lines[0] == [f"'{column}", "figure", "estimate", "low", "high", "lost"]
    assert {"'=1+1", "'@SUM(A1)"} < {line[0] for line in lines}
    book = openpyxl.load_workbook("public/tables.xlsx")
    texts = {cell.value: cell for row in book["Table 1"] for cell in row}
    assert all(texts[each].data_type == "s" for each in (*labels, column))


def test_a_lost_figure_is_marked_on_the_page_and_in_the_files():
    study = new_study(data=staff(400).query("grade < 4"))
    study.table(["grade"], mean="salary", epsilon=0.01)
    release = study.release("public")
    table = pd.read_csv(release / "tables/table-1.csv")
    lost, shown = table["lost"] == "yes", table["grade"] != "(missing)"
    marks = re.findall(r"\*</td>", (release / "index.html").read_text())
    assert 0 < len(marks) == lost[shown].sum() < lost.sum()
    assert "cannot be told from the noise" in text_of(release)
    sheet = openpyxl.load_workbook(release / "tables.xlsx")["Table 1"]
    assert sum(row[-1].value == "yes" and row[1].font.italic for row in sheet) == lost.sum()


def test_on_real_nodes_the_total_without_aggregation_is_stated_too(tmp_path, monkeypatch, capsys):
    federation = LoopbackFederation.create(tmp_path, 4, Policy.proposed(4.0, 1e-5))
    monkeypatch.setattr(session, "connect", federation.connect)
    study = fedpriv.Study(kit := federation.coordinator.folder)
    study.table(["grade"], epsilon=0.5)  # each region adds all of the noise
    roster.pin_all(federation.regions)
    study.table(["left"], epsilon=1)  # three honest regions add a third each
    assert main(["release", str(kit), "public"]) == 0
    said, own, shared = text_of("public"), mu_of(0.5), mu_of(1)
    assert stated("public") == pytest.approx(gaussian_epsilon(np.hypot(own, shared)), abs=2e-3)
    alone = float(re.search(r"noise fails: ε = (\d[\d.]*\d)", said)[1])
    assert alone == pytest.approx(gaussian_epsilon(np.hypot(own, 3**0.5 * shared)), abs=0.011)
    assert "trusted curator" not in said and "the last question was answered" in said
    require(found := entry_of("public"), RULES)
    assert found["deployment"]["deployment_model"]["model_name"] == "Federated"

    shutil.rmtree(kit / "study/questions/2")  # its answer has been seen all the same
    assert main(["release", str(kit), "again"]) == 0 and main(["study", str(kit)]) == 0
    assert f"noise fails: ε = {alone:.2f}" in text_of("again")
    assert f"own share, and ε = {alone:.2f}" in " ".join(capsys.readouterr().out.split())
