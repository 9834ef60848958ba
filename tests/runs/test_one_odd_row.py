"""All that can be published follows from the noisy answers, and one row moves each by little.

A table is run, and every noisy answer noted. The table with one odd row more is then run on the
same answers. Each question must have had nearly the same input, and each output must be the same.
"""

import io
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedpriv
from fedpriv.cli.main import main
from fedpriv.privacy.selection import Selector
from fedpriv.queries.query import GaussianSum
from fedpriv.queries.updates import UpdateQuery

ROWS = 2000  # a rule that turns on the true number of rows would tip at a round one
SCHEMA = """format: 1
inferred: false
target: {column: left, classes: [stayed, dismissed, quit]}
region: {column: office}
features:
  - {name: age, kind: number, min: 18, max: 70}
  - {name: job, kind: category, categories: [clerk, nurse]}
  - {name: hired, kind: date, min: 2000-01-01, max: 2020-12-31}
"""
ODD_CELLS = {
    "office": ["Nroth", "NORTH", "", "Unnamed regions"],
    "age": ["97", "-1e300", "0.5", "1,5", "12 kg", "45-01-02", "old", ""],
    "job": ["astronaut", "NURSE", "7", "2020-02-02", "(other)", ""],
    "hired": ["45-01-02", "9999-12-31", "31/01/2020", "20200101", "soon"],
    "left": ["Dismissed", "abducted by a neighbouring ministry", "quit", "1"],
}


def staff(rows=ROWS - 1):
    random = np.random.default_rng(0)
    hired = pd.to_datetime(random.integers(11000, 18000, rows), unit="D")
    table = {
        "office": random.choice(["North", "South", "West"], rows),
        "age": random.integers(20, 65, rows),
        "job": random.choice(["clerk", "nurse"], rows),
        "hired": hired.strftime("%Y-%m-%d"),
        "left": random.choice(["stayed", "quit"], rows),
    }
    return pd.DataFrame(table)


def with_odd_row(table, seed):
    random = np.random.default_rng(seed)
    row = pd.DataFrame([{name: random.choice(cells) for name, cells in ODD_CELLS.items()}])
    at = random.integers(len(table))
    return pd.concat([table[:at], row.astype(object), table[at:]], ignore_index=True)


class Tape:
    """Notes the input of each noisy answer. After `rewind`, it gives the first run's answers."""

    def __init__(self, patch):
        self.answers, self.inputs, self.replay = [], [], None
        patch.setattr("secrets.token_hex", lambda size: "0" * size)
        self._tap(patch, Selector, "common", lambda counts, fraction: Counter(counts))
        self._tap(patch, Selector, "counts", lambda counts, _: Counter(dict(enumerate(counts))))
        for kind in (UpdateQuery, GaussianSum):
            self._tap(patch, kind, "answer", self._rows)

    @staticmethod
    def _rows(model, rows, *_):
        return Counter(zip(map(bytes, rows.x), rows.y.tolist(), strict=True))

    def _tap(self, patch, owner, name, read):
        real = getattr(owner, name)

        def tapped(own, *arguments):
            if self.inside:
                return real(own, *arguments)
            self.inside = True
            try:
                answer = real(own, *arguments)  # it also charges the budget
            finally:
                self.inside = False
            self.inputs.append((name, read(*arguments)))
            self.answers.append(next(self.replay) if self.replay else answer)
            return self.answers[-1]

        patch.setattr(owner, name, tapped)

    inside = False

    def rewind(self):
        self.first = getattr(self, "first", (self.answers, self.inputs))
        self.answers, self.inputs, self.replay = [], [], iter(self.first[0])

    def moved(self):
        """By how many rows each question's input differs from the first run's."""
        pairs = zip(self.first[1], self.inputs, strict=True)
        return [((a - b) + (b - a)).total() if x == y else np.inf for (x, a), (y, b) in pairs]


def through_the_command_line(table, folder, *words):
    Path(folder).mkdir()
    table.to_csv(f"{folder}/staff.csv", index=False)
    Path(f"{folder}/s.yaml").write_text(SCHEMA)
    quick = ["mechanism.epsilon=3", "train.rounds=2", "trainer=fused", "attacks=[]", "out=run"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_STATE_HOME", str(Path("state").resolve()))
        assert main(["run", "dataset=table", "dataset.path=staff.csv", *quick, *words]) == 0
        assert main(["release", "run", "public"]) == 0
        saved = fedpriv.open_run("run")._saved
        found = {file.name: file.read_bytes() for file in Path("public").iterdir()}
        found |= {name: saved.read_json(name) for name in ("scores.json", "requests.json")}
        return found | {"run.json": saved.manifest.replace(created="", id="")}


def through_an_estimator(table, folder, schema):
    model = fedpriv.FederatedClassifier(
        3, region="office", schema=schema, settings={"train.rounds": 2}, random_state=0
    )
    model.fit(table.drop(columns="left"), table["left"].to_numpy(str))
    exported = model.export(f"{folder}.onnx").read_bytes()
    pickler = pickle.Pickler(pickled := io.BytesIO())
    pickler.fast = True  # writes each value out, whether or not it shares its object with another
    pickler.dump(model)
    return {"pickle": pickled.getvalue(), "onnx": exported}


DRAFTED = ("dataset.target=left", "dataset.region=office")
WAYS = {
    "no schema": (through_the_command_line, *DRAFTED),
    "estimator": (through_an_estimator, None),
    "declared schema": (through_the_command_line, "dataset.schema=s.yaml", "dataset.rows=1500"),
    "estimator with a schema": (through_an_estimator, "s.yaml"),
    "simulated regions": (
        *(through_the_command_line, "dataset.target=left", "dataset.skew=2", "dataset.regions=3"),
        *("mechanism=distributed", "model=auto"),
    ),
}


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 14), marks=pytest.mark.drill)])
@pytest.mark.parametrize("way", WAYS)
def test_one_odd_row_changes_nothing_but_the_noisy_answers(way, seeds, monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_run_page", lambda *arguments: None)
    Path("s.yaml").write_text(SCHEMA)
    (publish, *more), tape = WAYS[way], Tape(monkeypatch)
    published = publish(staff(), "without", *more)
    for seed in seeds:
        tape.rewind()
        again = publish(with_odd_row(staff(), seed + 20 * list(WAYS).index(way)), f"{seed}", *more)
        assert max(tape.moved()) <= 1
        assert [name for name in published if published[name] != again[name]] == []


def test_the_tape_finds_an_exact_size(monkeypatch):
    from fedpriv.datasets.sizes import Sizes

    def exact(records, rows, settings, selector):
        return Sizes(named=dict.fromkeys(["North", "South", "West"], len(rows)))

    monkeypatch.setattr("fedpriv.runs.preparation.release_sizes", exact)
    tape, published = Tape(monkeypatch), through_an_estimator(staff(), "without", None)
    tape.rewind()
    assert through_an_estimator(staff(ROWS + 5), "with", None)["pickle"] != published["pickle"]
