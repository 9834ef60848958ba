"""Every kind of query has a worst-case pair, on which the audit is tight and finds faults."""

from dataclasses import replace

import numpy as np
import pytest

from fedpriv.app.audited import node_rows
from fedpriv.attacks.study.pairs import REGION
from fedpriv.attacks.study.worst_cases import WORST_CASES
from fedpriv.datasets.columns import columns_of
from fedpriv.privacy.mechanisms import Distributed, DpSgd
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries import kinds
from fedpriv.queries.cells import PlacedRows
from fedpriv.study.measures.audit import audit, usual_answer

MU = 0.268  # of ε = 1
SHARED = {"summed": 3, "colluders": 1}
each_case = pytest.mark.parametrize("case", WORST_CASES.values(), ids=WORST_CASES)
# Noise is shared by one piece of code for sums, and by another for the two kinds of update.
SHARING = ["Tables of means", "Gradients of a binned model", "Counts of a model's bins"]


def test_every_kind_of_query_has_a_worst_case_pair():
    registered = {kind for kind in kinds.KINDS.values() if kind.__module__.startswith("fedpriv.")}
    missing = registered - {case.kind for case in WORST_CASES.values()}
    assert not missing, "add a `@worst_case` for each to attacks/study/worst_cases.py"


@each_case
@pytest.mark.parametrize(("rows", "sharing"), [(1, {}), (3, SHARED)], ids=["alone", "shared"])
def test_a_pair_moves_the_answer_by_its_whole_sensitivity(case, rows, sharing):
    pair = case.pair(GaussianNoise(noise_multiplier=0.1, rows_per_person=rows, **sharing))
    without, within = (
        usual_answer(pair, node_rows(pair.table(people), pair.schema, REGION))
        for people in (0, 100)
    )
    assert 0.97 < np.linalg.norm(within - without) / 100 / pair.query.sensitivity < 1.005
    assert [each for each in WORST_CASES.values() if each.stands_for(pair.query)] == [case]


@pytest.mark.drill
@each_case
def test_the_audit_proves_most_of_the_stated_mu(case):
    found = audit(case, MU)
    assert found.stated_mu == pytest.approx(MU) and 0.85 * MU <= found.proven_mu <= MU


@pytest.mark.drill
@pytest.mark.parametrize("name", SHARING)
def test_the_audit_proves_most_of_a_small_mu_under_shared_noise(name):
    found = audit(WORST_CASES[name], 0.03, rows_per_person=2, shared=True)
    assert 0.85 * 0.03 <= found.proven_mu <= 0.03


@pytest.mark.parametrize("shared", [False, True])
def test_a_short_audit_proves_less_and_refutes_nothing(shared):
    found = audit(WORST_CASES["Tables of means"], MU, 2, shared, trials=150)
    assert 0.35 * MU < found.proven_mu < MU and not found.refuted


@pytest.mark.quick_cases(0)
@each_case
def test_halved_noise_is_refuted(case, monkeypatch):
    normal = SecureStream.normal
    monkeypatch.setattr(SecureStream, "normal", lambda self, count: normal(self, count) / 2)
    assert audit(case, MU, trials=300).refuted


@pytest.mark.drill
@pytest.mark.parametrize("name", SHARING)
def test_halved_shares_of_noise_are_refuted(name, monkeypatch):
    scale = Distributed.share_scale
    monkeypatch.setattr(Distributed, "share_scale", lambda self, size: scale(self, size) / 2)
    assert audit(WORST_CASES[name], MU, shared=True, trials=300).refuted


@pytest.mark.quick_cases(0)
@each_case
def test_a_person_whose_rows_are_not_capped_is_refuted(case, monkeypatch):
    def without_people(*given):  # some queries clip a person's rows together, which is a cap too
        return replace(columns_of(*given), person=None)

    monkeypatch.setattr("fedpriv.datasets.load.columns_of", without_people)
    monkeypatch.setattr("fedpriv.datasets.load.kept_rows", lambda records, draws, own: own)
    assert audit(case, MU, trials=200).refuted


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", ["Tables of totals", "Tables of means"])
def test_an_amount_that_is_not_clipped_is_refuted(name, monkeypatch):
    place = PlacedRows.__init__

    def unclipped(self, layout, rows):
        place(self, layout, rows)
        self.numbers = rows.values[layout.amount.column]

    monkeypatch.setattr(PlacedRows, "__init__", unclipped)
    assert audit(WORST_CASES[name], MU, trials=200).refuted


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", ["Gradients of a binned model", "Gradients of a dense network"])
def test_a_gradient_that_is_not_clipped_is_refuted(name, monkeypatch):
    monkeypatch.setattr(DpSgd, "record_clip", 1e6)
    assert audit(WORST_CASES[name], MU, trials=200).refuted


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", [name for name in WORST_CASES if name.startswith("Steps of")])
def test_a_regressions_score_that_is_not_clipped_is_refuted(name, monkeypatch):
    monkeypatch.setattr("fedpriv.queries.regression._clipping", np.ones_like)
    assert audit(WORST_CASES[name], MU, trials=200).refuted
