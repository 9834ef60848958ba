"""Schemas drafted under differential privacy, and what they cost."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from deploy.federations import BUDGET, SCHEMA, LoopbackFederation
from scipy.optimize import brentq
from scipy.stats import norm
from support import small_run

from fedpriv.cli.main import main
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.private import draft_privately
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema_file import read_schema
from fedpriv.privacy.ledger import budget_after
from fedpriv.privacy.selection import Selector
from fedpriv.runs.guarantees import composed_epsilon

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


def test_a_draft_describes_the_many_and_never_the_one():
    table = staff()
    table.to_csv("staff.csv", index=False)
    close = []  # the noise takes no seed, and about one end in 400 is far off
    for attempt in range(8):
        schema = drafted("staff.csv", "dataset.target=left", out=f"{attempt}.yaml")
        found = {each.name: each for each in schema.features}
        assert set(schema.dropped) == {"name", "staff_id"} and schema.classes == ("no", "yes")
        assert found["team"].categories == ("Parks", "Roads", "Tax")
        assert found["salary"].max < 9e7
        close.append(1950 <= found["year"].min <= 1991 and 2018 <= found["year"].max <= 2060)
        for name in ("salary", "balance", "hired"):
            values = table[name].dt.date if name == "hired" else table[name]
            assert values.between(found[name].min, found[name].max).mean() > 0.9
        close[-1] &= found["salary"].scale == "log"
        assert not schema.inferred and (schema.cost.epsilon, schema.cost.delta) == (2, 1e-6)
    assert sum(close) >= 6


class Recorder:
    """Notes every input, and answers as it did at first."""

    def __init__(self, earlier=None):
        self.real, self.asked = Selector(2, 1e-6, 2, 20), []
        self.answers, self.earlier = [], earlier and iter(earlier.answers)
        self.noise = self.real.noise

    def ask(self, real, values, share):
        self.asked.append(values)
        self.answers.append(next(self.earlier) if self.earlier else real(values, share))
        return self.answers[-1]

    def common(self, counts, share):
        return self.ask(self.real.common, counts, share)

    def best(self, scores, share):
        return self.ask(self.real.best, scores, share)


@pytest.mark.parametrize("cell", ["Quax", "-1e300", "1e-300", "", "1850-01-01", "007", "yes"])
def test_one_more_person_moves_each_input_by_at_most_their_cap(cell):
    settings = DatasetSettings(target="left", person="name", rows_per_person=2)
    table, first = staff().astype(str), Recorder()
    before = draft_privately(from_frame(table, settings).strictly(), settings, first)
    more = pd.concat([pd.DataFrame(cell, range(9), table.columns).assign(name="New"), table])
    after = draft_privately(
        from_frame(more, settings).strictly(), settings, again := Recorder(first)
    )
    assert before.schema == after.schema and len(first.asked) > 12
    for one, other in zip(first.asked, again.asked, strict=True):
        if isinstance(one, dict):
            assert sum(abs(one.get(key, 0) - other.get(key, 0)) for key in {*one, *other}) <= 2
        else:
            assert np.abs(one - other).max() <= 2


def test_the_whole_budget_is_a_gaussian_within_epsilon_and_no_more_is_given():
    selector = Selector(1, 1e-6, 3, 2)
    shift = 3 / selector.noise(1)
    assert 1e-8 < norm.cdf(shift / 2 - 1 / shift) - math.e * norm.cdf(-shift / 2 - 1 / shift) < 5e-7
    noisy = selector.common({str(n): 1000 for n in range(3000)} | {"rare": 3}, 0.5)
    assert np.std(list(noisy.values())) == pytest.approx(selector.noise(0.5), rel=0.06)
    assert "rare" not in noisy and selector.best(np.array([0, 9000, 0]), 0.5) == 1
    with pytest.raises(RuntimeError, match="budget"):
        selector.best(np.array([0, 1]), 0.01)


def test_a_codebook_costs_nothing():
    labels = {
        "left": {1: "Yes", 2: "No", 9: "Refused"},
        "trust": {0: "Not at all", 10: "Completely", 98: "Don't know"},
        "party": {1: "Red", 2: "Blue", 3: "Nobody chose this"},
    }
    table = pd.DataFrame({"left": [1, 2, 9], "trust": [3, 98, 5], "party": [1, 2, 2]})
    pyreadstat.write_sav(table, "s.sav", variable_value_labels=labels)
    schema = drafted("s.sav", "dataset.target=left")
    trust, party = schema.features
    assert schema.cost is None and not schema.inferred and schema.classes == ("No", "Yes")
    assert (trust.min, trust.max, trust.missing_codes) == (0, 10, ("98",))
    assert party.categories[-1] == "Nobody chose this"


def test_labels_that_are_no_list_of_answers_are_not_taken_for_one(capsys):
    random = np.random.default_rng(0)
    table = {"y": (1, 4), "age": (18, 90), "hours": (1, 80), "scale": (1, 6)}
    table = pd.DataFrame({name: random.integers(*ends, 3000) for name, ends in table.items()})
    labels = {"y": {1: "Approved", 2: "Declined", 3: "Pending"}, "scale": {1: "Low", 5: "High"}}
    labels |= {"age": {998: "NIU", 999: "N/A"}, "hours": {-9: "Not in universe", -1: "Proxy"}}
    pyreadstat.write_sav(table, "s.sav", variable_value_labels=labels)
    schema = drafted("s.sav", "dataset.target=y", epsilon="8")
    age, hours, _ = schema.features
    assert schema.classes == ("Approved", "Declined", "Pending")
    assert age.max > 80 and hours.max > 70 and set(age.missing_codes) == {"998", "999"}
    assert "ε does not cover them" in capsys.readouterr().err
    words = ("dataset.target=scale", "dataset.task=classification")
    assert len(drafted("s.sav", *words, out="t.yaml", epsilon="8").classes) == 5


def test_a_row_without_a_target_hides_no_row_of_words_and_none_is_an_answer():
    rows = "nurse,None\nminer,Mild\nclerk,Severe\n" * 300
    Path("s.csv").write_text(f"job,y\n{rows}nurse,\n")
    schema = drafted("s.csv", "dataset.target=y")
    assert schema.classes == ("Mild", "None", "Severe") and len(schema.features[0].categories) == 3


def test_regions_drafts_merge_at_the_largest_cost():
    staff().to_csv("north.csv", index=False)
    south = staff(seed=1).replace("Tax", "Ports").assign(salary=lambda t: 10 * t["salary"])
    south.to_csv("south.csv", index=False)
    north = drafted("north.csv", "dataset.target=left", out="north.yaml")
    south = drafted("south.csv", "dataset.target=left", out="south.yaml", epsilon="3")
    assert main(["inspect", "north.yaml", "south.yaml", "--schema", "all.yaml"]) == 0
    both = read_schema("all.yaml")
    assert both.features[0].categories == ("Parks", "Ports", "Roads", "Tax")
    assert both.features[1].min == north.features[1].min
    assert both.features[1].max == south.features[1].max and both.cost.epsilon == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--epsilon", "1"], "dataset.target is not guessed"),
        (["dataset.target=left", "--epsilon", "nan"], "must be above 0"),
        (["dataset.target=left", "--epsilon", "0.001"], "Too few rows"),
        (["dataset.target=left", "dataset.person=name", "--epsilon", "1"], "rows_per_person"),
        (["dataset.target=lefft", "--epsilon", "1"], "Did you mean left"),
    ],
)
def test_a_mistake_writes_no_draft(words, message, capsys):
    staff(300).to_csv("staff.csv", index=False)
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
    Path("s.yaml").write_text(SCHEMA + COST)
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
