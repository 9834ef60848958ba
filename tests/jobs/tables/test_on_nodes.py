"""Tables through the real round loop, behind the regions' own policies, masks and ledgers."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy import federations
from deploy.federations import BUDGET, NAMES, LoopbackFederation

from fedpriv.core.settings.overrides import with_values
from fedpriv.datasets.schema_file import read_schema
from fedpriv.deploy.coordinator.preflight import deployment
from fedpriv.deploy.kits import roster
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.question import table_question
from fedpriv.store.run import Manifest, SavedRun

SCHEMA = """\
format: 3
inferred: false
region: {column: region}
weight: {column: weight, max: 10}
features:
  - {name: age, kind: number, min: 0, max: 80, missing: false}
"""
REGIONS, MU = tuple(NAMES[:3]), 0.5


def staff(region):
    """A region's ages lie around 20, 40 or 60."""
    ages = np.linspace(-10, 10, 1000) + 20 * (1 + REGIONS.index(region))
    return pd.DataFrame({"region": region, "age": ages.round(2), "weight": 8})


@pytest.mark.parametrize(
    ("colluders", "options"), [(1, {"median": "age"}), (None, {"mean": "age"})]
)
def test_masked_sums_give_the_figures_and_cost_mu(colluders, options, tmp_path, monkeypatch):
    monkeypatch.setattr(federations, "SCHEMA", SCHEMA)
    monkeypatch.setattr(federations, "staff", staff)
    Path("schema.yaml").write_text(SCHEMA)
    schema = read_schema(Path("schema.yaml"))
    policy = BUDGET.replace(aggregations=["pinned"], mechanisms=["distributed"])
    federation = LoopbackFederation.create(tmp_path, 3, policy, test_share=0.2)
    roster.pin_all(federation.regions)
    manifest = Manifest(
        origin="deployment",
        settings=with_values({}, {"aggregation": "pinned", "randomness": "secure"}),
        table_schema=schema,
        sizes=dict.fromkeys(REGIONS, 1000),
        fingerprint="",
        rows=3000,
        test_rows={},
    )
    with SavedRun.create(Path("run").resolve(), manifest) as run:
        question = table_question(schema, [["region"]], "region", **options)
    job = Tables(question, schema, Respondents(REGIONS, colluders, REGIONS), MU)
    with federation.connect() as grid:
        deployment(run).complete(job, grid)
    (figures,) = job.result()
    assert figures.estimate == pytest.approx([20, 40, 60], abs=1.5)
    assert max(np.subtract(figures.high, figures.low)) < 3
    for name, kit in federation.regions.items():
        logged = list(run.log().released("whole")[name].elements())
        assert math.hypot(*(1 / q.noise.noise_multiplier for q in logged)) == pytest.approx(MU)
        assert len(kit.ledger().spends()) == len(logged)
