"""A headline's interval is the tables', and covers the sample as well as the noise."""

import re

import numpy as np
import pytest

from fedpriv.report.release.page import release_page
from fedpriv.report.release.statements import claims_of
from fedpriv.report.toolkit import style
from fedpriv.runs.estimates import noisy_utility, with_sampling_error
from fedpriv.runs.release.about import About
from fedpriv.runs.scores import stored_scores


def test_a_releases_headline_has_the_interval_of_its_tables(releasable):
    with style.styled():
        page = release_page(releasable[1], claims_of(releasable[1]), About())
    tables = {table.name: table for section in page.sections for table in section.tables}
    accuracy, everyone = tables["scores"].rows[0][1], tables["groups"].rows[0][2]
    ends = re.search(r"range is ([\d.]+) to ([\d.]+\d)", page.verdict.cards[1].text).groups()
    assert accuracy.ends == everyone.ends
    assert [float(end) / 100 for end in ends] == pytest.approx(everyone.ends, abs=0.0005)


@pytest.mark.drill
@pytest.mark.parametrize("rows", [2000, 50_000])
def test_the_intervals_hold_the_populations_scores_19_times_in_20(releasable, monkeypatch, rows):
    run, random, noise = releasable[0], np.random.default_rng(0), 10.0
    shares, stored = np.array([0.55, 0.1, 0.15, 0.2]), stored_scores(releasable[0])
    true, covered = {"accuracy": 0.75, "precision": 2 / 3, "recall": 4 / 7}, []
    monkeypatch.setattr("fedpriv.runs.estimates.group_labels", lambda schema: {})
    for _ in range(300):
        counts = random.normal(random.multinomial(rows, shares), noise).tolist()
        outcomes = stored.outcomes.replace(counts=counts, noise=noise)
        scores = stored.replace(bands=None, outcomes=outcomes)
        monkeypatch.setattr("fedpriv.runs.estimates.stored_scores", lambda _, own=scores: own)
        utility = with_sampling_error(run, noisy_utility(run, scores))
        found = {name: utility.estimate(name) for name in true}
        covered.append([found[name].low <= true[name] <= found[name].high for name in true])
    print(rate := np.mean(covered, axis=0))
    assert rate == pytest.approx(0.95, abs=0.03)


def test_a_margin_adds_the_binomial_error_to_the_noises(releasable):
    run = releasable[0]
    scores = stored_scores(run)
    noisy, rows = noisy_utility(run, scores), sum(scores.outcomes.counts[:4])
    both = with_sampling_error(run, noisy)
    binomial = 1.96 * (noisy.accuracy * (1 - noisy.accuracy) / rows) ** 0.5
    added = (both.margins["accuracy"] ** 2 - noisy.margins["accuracy"] ** 2) ** 0.5
    assert added == pytest.approx(binomial, rel=0.2)
    assert with_sampling_error(run, both) == both
