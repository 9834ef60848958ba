"""Schemas drafted under differential privacy, and what they cost."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import yaml
from deploy.federations import BUDGET, SCHEMA, LoopbackFederation
from sample_tables import refusal
from scipy.optimize import brentq
from scipy.stats import norm
from support import small_run

from fedpriv.cli.main import main
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.private import draft_privately, feature_entry, target_only
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema_file import read_schema
from fedpriv.privacy.randomness import SecureStream, SeededStream
from fedpriv.privacy.selection import Selector, mu_of
from fedpriv.runs.guarantees import composed_epsilon
from fedpriv.store.ledger import budget_after

COST = "cost: {epsilon: 0.3, delta: 2e-6, draft: one}\n"


def staff(rows=4000, seed=0):
    random = np.random.default_rng(seed)
    table = {
        "name": [f"Person {n}" for n in range(rows)],
        "staff_id": np.arange(rows),
        "team": random.choice(["Roads", "Tax", "Parks"], rows),
        "salary": random.lognormal(10.5, 1.2, rows).round(),
        "year": random.integers(1990, 2021, rows),
        "balance": random.normal(0, 3, rows).round(2),
        "hired": pd.to_datetime(random.integers(9000, 18000, rows), unit="D"),
        "left": random.choice(["yes", "no"], rows),
    }
    table["team"] = np.append("Ottoline Quax", table["team"][1:])
    table["salary"][0] = 98_765_432
    return pd.DataFrame(table)


def drafted(file, *words, out="s.yaml", epsilon="2"):
    assert main(["inspect", file, *words, "--schema", out, "--epsilon", epsilon]) == 0
    return read_schema(out)


def selector(epsilon=2, seed=0, rows=1):
    return Selector(mu_of(epsilon, 1e-6), 1e-6, SeededStream(seed), rows)


def test_a_draft_describes_the_many_and_never_the_one():
    table, settings = staff().drop(columns="staff_id"), DatasetSettings(target="left")
    for seed in range(8):
        schema = draft_privately(from_frame(table).strictly(), settings, selector(2, seed)).schema
        found = {each.name: each for each in schema.features}
        assert schema.dropped == ("name",) and schema.classes == ("no", "yes")
        assert found["team"].categories == ("Parks", "Roads", "Tax")
        assert found["salary"].max < 9e7 and found["salary"].scale == "log"
        assert 1900 <= found["year"].min <= 1991 and 2018 <= found["year"].max <= 2100
        for name in ("salary", "balance", "hired"):
            values = table[name].dt.date if name == "hired" else table[name]
            assert values.between(found[name].min, found[name].max).mean() > 0.97


SHAPES = {
    "tiny": lambda random, rows: random.gamma(2, 1e-4, rows),
    "negative": lambda random, rows: -random.gamma(2, 50, rows),
    "far from zero": lambda random, rows: random.normal(48.2, 0.3, rows),
    "a scale": lambda random, rows: random.integers(1, 6, rows),
    "two heaps": lambda random, rows: random.normal(random.choice([10, 900], rows), 2),
    "mostly zero": lambda random, rows: random.lognormal(6, 1, rows) * (random.random(rows) < 0.2),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_range_holds_nearly_all_rows_and_not_much_more(shape):
    values = SHAPES[shape](np.random.default_rng(0), 5000)
    column = from_frame(pd.DataFrame({"x": values})).strictly().columns[0]
    entries = [feature_entry(column, selector(0.2, seed), 1.0) for seed in range(10)]
    assert min(((values >= e["min"]) & (values <= e["max"])).mean() for e in entries) > 0.95
    assert np.median([e["max"] - e["min"] for e in entries]) < 2 * np.ptp(values)


def test_an_amount_that_is_mostly_zero_gets_no_log_scale_as_a_target():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(5000), "y": SHAPES["mostly zero"](random, 5000)})
    settings = DatasetSettings(target="y")
    target = draft_privately(from_frame(table).strictly(), settings, selector()).schema.target
    assert target.scale == "linear" and target.min == 0 and target.max > 1500


@pytest.mark.parametrize("cell", ["Quax", "-1e300", "1e-300", "", "45-01-02", "007", "yes"])
def test_one_more_person_moves_all_counts_by_no_more_than_the_budget_allows(cell, monkeypatch):
    asked, answers, real = [], [], Selector.counts

    def counts(own, values, fraction):
        asked.append((dict(enumerate(values)), own.stddev(fraction)))
        answers.append(real(own, values, fraction))
        return next(earlier, answers[-1])

    def common(own, values, fraction):
        noisy = real(own, np.array([*values.values()], int), fraction)
        asked.append((values, own.stddev(fraction)))
        answers.append({k: n for k, n in zip(values, noisy, strict=True) if n > 400})
        return next(earlier, answers[-1])

    monkeypatch.setattr(Selector, "counts", counts)
    monkeypatch.setattr(Selector, "common", common)
    settings = DatasetSettings(target="left", person="name", rows_per_person=2)
    table, earlier = staff().astype(str), iter(())
    before = draft_privately(from_frame(table, settings).strictly(), settings, selector())
    first, earlier = asked[:], iter(answers[:])
    more = pd.concat([pd.DataFrame(cell, range(9), table.columns).assign(name="New"), table])
    after = draft_privately(from_frame(more, settings).strictly(), settings, selector())
    assert before.schema == after.schema and len(first) > 12
    moves = [
        (one.get(key, 0) - other.get(key, 0)) / stddev
        for (one, stddev), (other, _) in zip(first, asked[len(first) :], strict=True)
        for key in {*one, *other}
    ]
    assert 0 < np.linalg.norm(moves) <= mu_of(2, 1e-6) * (1 + 1e-9)


@pytest.mark.os_noise
def test_the_noise_and_the_threshold_are_those_that_opendp_proves_enough():
    from opendp import domains, measurements, metrics, mod

    own = Selector(0.1, 1e-6, SecureStream(), 3)
    mod.enable_features("contrib")
    # Keys of up to 3 rows are not counted, so a person's 3 rows start from there.
    theirs = measurements.make_gaussian_threshold(
        domains.map_domain(domains.atom_domain(T=str), domains.atom_domain(T="i64")),
        metrics.l02inf_distance(metrics.absolute_distance(T="i64")),
        own.stddev(0.5),
        math.ceil(own.threshold(0.5)) - 3,
    )
    rho, delta = theirs.map((3, 3, 3))
    assert rho == pytest.approx(0.5 * 0.1**2 / 2) and delta == pytest.approx(0.5e-6, rel=0.2)
    noisy = own.common({str(n): 1000 for n in range(3000)} | {"rare": 4}, 0.5)
    assert np.std(list(noisy.values())) == pytest.approx(own.stddev(0.5), rel=0.06)
    assert "rare" not in noisy and len(own.split(0.5, 3)) == 3
    with pytest.raises(RuntimeError, match="budget"):
        own.counts(np.array([0, 1]), 0.01)


def test_value_labels_that_were_made_from_the_rows_go_through_the_threshold():
    table = staff().drop(columns=["name", "staff_id", "hired"]).astype({"team": "category"})
    table.to_stata("s.dta", write_index=False)
    schema = drafted("s.dta", "dataset.target=left")
    assert schema.features[0].categories == ("Parks", "Roads", "Tax")
    assert "Quax" not in Path("s.yaml").read_text()


@pytest.mark.parametrize("odd", ["Parks ", "Archives"])
@pytest.mark.parametrize("path", ["s.dta", "folder"])
def test_one_row_that_renumbers_the_labels_changes_no_other(path, odd):
    def read(table):
        Path("folder").mkdir(exist_ok=True)
        for name, rows in (("s", table), ("folder/a", table[::2]), ("folder/b", table[1::2])):
            rows.astype("category").to_stata(f"{name}.dta", write_index=False)
        settings = DatasetSettings(target="left", missing_codes=("0",))
        found = read_table(path, settings, schema=target_only(settings), strict=True)
        return draft_privately(found, settings, selector()).schema

    table = staff()[["team", "left"]][1:]
    more = pd.concat([table, pd.DataFrame({"team": [odd], "left": ["no "]})])
    assert read(table) == read(more)
    assert read(more).features[0].categories == ("Parks", "Roads", "Tax")


def test_one_persons_odd_rows_do_not_get_an_ordinary_table_refused():
    table = staff()[["name", "team", "left"]]
    odd = pd.DataFrame({"name": "Zed", "team": ["03/04/2020"] * 6 + ["45-01-02"] * 6, "left": "no"})
    settings = DatasetSettings(target="left", person="name", rows_per_person=1)
    read = read_table(pd.concat([table, odd]), settings, schema=target_only(settings), strict=True)
    assert len(draft_privately(read, settings, selector()).schema.features[0].categories) == 3


@pytest.mark.parametrize("edit", [("epsilon: 2", "epsilon: 0.1"), (r"cost:\n(  .*\n)+", "")])
def test_a_drafts_cost_cannot_be_edited_away(edit):
    staff().drop(columns="staff_id").to_csv("staff.csv", index=False)
    cost = drafted("staff.csv", "dataset.target=left").cost
    assert (cost.epsilon, cost.delta) == (2, 1e-6)
    text = Path("s.yaml").read_text()
    Path("s.yaml").write_text(yaml.safe_dump(yaml.safe_load(text.replace("Parks", "Zoo"))))
    assert read_schema("s.yaml").cost == cost
    Path("s.yaml").write_text(re.sub(*edit, text))
    assert "was changed or removed" in refusal(read_schema, "s.yaml")


def test_repeated_and_failed_drafts_count_even_for_the_first_draft():
    staff().drop(columns="staff_id").to_csv("staff.csv", index=False)
    first = drafted("staff.csv", "dataset.target=left", out="first.yaml").cost
    assert main(["inspect", "staff.csv", "dataset.target=name", "--schema=x", "--epsilon=2"]) == 1
    second = drafted("staff.csv", "dataset.target=left").cost
    assert (second.mu, second.delta) == pytest.approx((3**0.5 * first.mu, 3e-6))
    words = ("dataset=table", "dataset.path=staff.csv", "dataset.schema=first.yaml")
    run, summary = small_run("run", *words, "mechanism.epsilon=0.1")
    assert run.manifest.table_schema.cost == second and summary["privacy"]["epsilon"] > 2.5


def test_a_wide_table_of_people_with_many_rows_is_refused_plainly_at_a_tiny_delta(capsys):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (300, 60))).add_prefix("c")
    table.assign(who=np.arange(300) // 5).to_csv("wide.csv", index=False)
    words = ["dataset.target=c0", "dataset.person=who", "dataset.rows_per_person=50"]
    assert main(["inspect", "wide.csv", *words, "--schema=s", "--epsilon=1", "--delta=1e-12"]) == 1
    assert "too few rows" in capsys.readouterr().err


def test_a_public_codebook_costs_nothing():
    labels = {
        "left": {1: "Yes", 2: "No", 9: "Refused"},
        "trust": {0: "Not at all", 10: "Completely", 98: "Don't know"},
        "party": {1: "Red", 2: "Blue", 3: "Nobody chose this"},
    }
    table = pd.DataFrame({"left": [1, 2, 9], "trust": [3, 98, 5], "party": [1, 2, 2]})
    pyreadstat.write_sav(table, "s.sav", variable_value_labels=labels)
    schema = drafted("s.sav", "dataset.target=left", "dataset.codebook=public")
    trust, party = schema.features
    assert schema.cost is None and not schema.inferred and schema.classes == ("No", "Yes")
    assert (trust.min, trust.max, trust.missing_codes) == (0, 10, ("98",))
    assert party.categories[-1] == "Nobody chose this"


def test_labels_that_are_no_list_of_answers_are_not_taken_for_one():
    random = np.random.default_rng(0)
    table = {"y": (1, 4), "age": (18, 90), "hours": (1, 80), "scale": (1, 6)}
    table = pd.DataFrame({name: random.integers(*ends, 3000) for name, ends in table.items()})
    labels = {"y": {1: "Approved", 2: "Declined", 3: "Pending"}, "scale": {1: "Low", 5: "High"}}
    labels |= {"age": {998: "NIU", 999: "N/A"}, "hours": {-9: "Not in universe", -1: "Proxy"}}
    pyreadstat.write_sav(table, "s.sav", variable_value_labels=labels)
    schema = drafted("s.sav", "dataset.target=y", "dataset.codebook=public", epsilon="8")
    age, hours, _ = schema.features
    assert schema.classes == ("Approved", "Declined", "Pending")
    assert age.max > 80 and hours.max > 70 and set(age.missing_codes) == {"998", "999"}
    words = ("dataset.target=scale", "dataset.task=classification")
    assert len(drafted("s.sav", *words, out="t.yaml", epsilon="8").classes) == 5


def test_a_row_without_a_target_hides_no_row_of_words_and_none_is_an_answer():
    rows = "nurse,None\nminer,Mild\nclerk,Severe\n" * 300
    Path("s.csv").write_text(f"job,y\n{rows}nurse,\n")
    schema = drafted("s.csv", "dataset.target=y")
    assert schema.classes == ("Mild", "None", "Severe") and len(schema.features[0].categories) == 3


def test_regions_drafts_merge_at_the_largest_cost():
    staff().drop(columns="staff_id").to_csv("north.csv", index=False)
    south = staff(seed=1).replace("Tax", "Ports").assign(salary=lambda t: 10 * t["salary"])
    south.drop(columns="staff_id").to_csv("south.csv", index=False)
    north = drafted("north.csv", "dataset.target=left", out="north.yaml")
    south = drafted("south.csv", "dataset.target=left", out="south.yaml", epsilon="3")
    assert main(["inspect", "north.yaml", "south.yaml", "--schema", "all.yaml"]) == 0
    both = read_schema("all.yaml")
    assert both.features[0].categories == ("Parks", "Ports", "Roads", "Tax")
    assert both.features[1].min == min(north.features[1].min, south.features[1].min)
    assert both.features[1].max == south.features[1].max and both.cost.epsilon == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dataset.target=left", "--epsilon", "nan"], "must be above 0"),
        (["dataset.target=left", "--epsilon", "0.001"], "too few rows"),
        (["dataset.target=lefft", "--epsilon", "1"], "Did you mean left"),
    ],
)
def test_a_mistake_writes_no_draft(words, message, capsys):
    staff(300).drop(columns="staff_id").to_csv("staff.csv", index=False)
    assert main(["inspect", "staff.csv", *words, "--schema", "s.yaml"]) == 1
    assert message in capsys.readouterr().err and not Path("s.yaml").exists()


def gaussian_after_a_draft(shift):
    """(ε, δ) is a failure with chance δ, and else randomised response."""

    def delta(e):
        return norm.cdf(shift / 2 - e / shift) - math.exp(e) * norm.cdf(-shift / 2 - e / shift)

    up = 1 / (1 + math.exp(-0.3))
    return brentq(lambda e: up * delta(e - 0.3) + (1 - up) * delta(e + 0.3) - 8e-6, 0, 20)


def test_a_run_counts_the_draft_and_a_sweep_counts_it_once(capsys):
    from deploy.federations import staff as region

    pd.concat(map(region, "ABC")).to_csv("staff.csv", index=False)
    Path("s.yaml").write_text(SCHEMA + COST + "sizes: {A: 90, B: 90, C: 90}\n")
    words = [
        "dataset=table",
        "dataset.path=staff.csv",
        "dataset.schema=s.yaml",
        "dataset.rows=null",
    ]
    words += ["mechanism=gaussian", "mechanism.noise_multiplier=12", "randomness=secure"]
    (run, summary), (other, _) = small_run("a", *words), small_run("b", *words)
    shift = 2 * math.sqrt(3) / 12
    assert 0 <= summary["privacy"]["epsilon"] - gaussian_after_a_draft(shift) < 0.02
    assert 0 <= composed_epsilon([run, other], 1e-5) - gaussian_after_a_draft(2**0.5 * shift) < 0.02
    for more, message in (
        (["mechanism.delta=1e-6"], "spent δ = 2e-06"),
        (["dataset.person=age", "dataset.rows_per_person=2"], "another unit"),
    ):
        assert main(["run", *words, *more]) == 1 and message in capsys.readouterr().err


def test_a_ledger_counts_the_draft_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("deploy.federations.SCHEMA", SCHEMA + COST)
    federation = LoopbackFederation.create(tmp_path)
    kit = federation.regions["East"]
    budget = budget_after(kit.ledger().spends(), BUDGET)
    lost_delta = math.log(1e-5 / 8e-6) / (budget.order - 1)
    assert budget.spent == pytest.approx(min(0.3, budget.order * 0.3**2 / 2) + lost_delta)
    federation.submit("run", "mechanism.epsilon=1")
    assert sum(not each.purpose.run for each in kit.ledger().spends()) == 1
    assert main(["deploy", "ledger", str(kit.folder)]) == 0
    assert "the schema's draft" in capsys.readouterr().out
