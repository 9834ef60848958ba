"""A ledger pays out its ε for Gaussian releases, and stays within it whenever a server switches."""

import contextlib
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from deploy.federations import LoopbackFederation
from deploy.test_deploy_budget import plan
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis.gdp import eps_from_mu
from scipy.stats import norm

from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy import tally as tally_module
from fedpriv.privacy.budget import best_order, open_orders, size_within, total_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.spends import Purpose, budget_after, tally_of
from fedpriv.privacy.tally import Tally
from fedpriv.privacy.terms import GaussianNoise, is_gaussian
from fedpriv.runs.results import stored_ledgers
from fedpriv.store.ledger import Ledger, OverBudget

DELTA, POLICY = 1e-5, Policy(epsilon=1.0)
SAMPLED = plan(noise_multiplier=20.0)
REQUESTS = itertools.count()


@pytest.fixture
def ledger():
    (made := Ledger(Path("ledger.sqlite"))).create()
    return made


def spend(ledger, release, policy=POLICY):
    purpose = Purpose(run="run", round=1, release=release, rows="")
    ledger.spend(policy, purpose, str(next(REQUESTS)).encode(), bytes)


def gaussian(mu_squared):
    return GaussianNoise(noise_multiplier=mu_squared**-0.5)


def fill_with_gaussians(ledger, policy):
    """Return the μ² that the ledger accepts, to a thousandth."""
    paid, each = 0.0, 16.0
    while each > paid / 2000:
        with contextlib.suppress(OverBudget):
            spend(ledger, gaussian(each), policy)
            paid += each
        each /= 2
    return paid


@pytest.mark.parametrize("limit", [0.1, 1.0, 8.0])
def test_gaussian_releases_get_99_percent_of_epsilon_by_a_second_accountant(ledger, limit):
    paid = fill_with_gaussians(ledger, policy := Policy(epsilon=limit))
    assert 0.99 * limit < eps_from_mu(mu=math.sqrt(paid), delta=DELTA) < limit
    assert 0.999 * limit < tally_of(ledger.spends()).epsilon(policy) <= limit
    with pytest.raises(OverBudget):
        spend(ledger, plan(noise_multiplier=1e5), policy)


def test_a_draft_and_a_size_leave_the_ledger_gaussian_and_take_their_part_of_delta(ledger):
    ledger.note_draft(POLICY, SchemaCost(epsilon=0.3, delta=4e-6, draft="a", mu=0.06))
    ledger.note_size(size := size_within(1.0, DELTA), None)
    mu = math.sqrt(fill_with_gaussians(ledger, POLICY) + 0.06**2 + size.mu**2)
    assert 0.98 < eps_from_mu(mu=mu, delta=DELTA - 4e-6) < 0.99


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        (plan(batch_size=1000), True),
        (plan(batch_size=1000, rows_per_person=3), True),
        (plan(mechanism="gaussian"), True),
        (plan(mechanism="distributed", batch_size=1000, steps=1, summed=3, colluders=1), True),
        (plan(batch_size=999), False),
        (plan(rows_per_person=3), False),
        (GaussianNoise(noise_multiplier=0.0), False),
        (SchemaCost(epsilon=0.3, delta=4e-6, draft="a"), False),
    ],
)
def test_only_noise_on_all_rows_counts_as_gaussian(release, expected):
    assert is_gaussian(release) == expected


def test_sampled_batches_first_have_the_whole_renyi_filter_for_good(ledger):
    spend(ledger, SAMPLED)
    spend(ledger, gaussian(0.01))
    budget = budget_after(spends := ledger.spends(), POLICY, gaussian(0.01))
    assert budget.total == total_at(budget.order, 1.0, DELTA)
    assert budget.spent == pytest.approx(sum(each.cost for each in spends), rel=1e-12)


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5])
def test_a_switch_adds_about_a_seventh_to_what_the_gaussian_releases_cost(ledger, fraction):
    order = best_order(1.0, DELTA)
    spend(ledger, gaussian(fraction * 2 * total_at(order, 1.0, DELTA) / order))
    quoted = budget_after(ledger.spends(), POLICY, SAMPLED)
    assert 1.1 * fraction < quoted.share(quoted.spent) < 1.14 * fraction + 0.003
    spend(ledger, SAMPLED)
    charged = budget_after(ledger.spends(), POLICY)
    assert charged.spent == pytest.approx(quoted.spent + quoted.price(SAMPLED))


def test_gaussian_noise_too_small_to_square_ends_every_later_budget(ledger):
    spend(ledger, GaussianNoise(noise_multiplier=1e-200), Policy(epsilon="unlimited"))
    with pytest.raises(OverBudget):
        spend(ledger, gaussian(1e-6))


def test_gaussian_spends_of_an_older_fedpriv_keep_the_renyi_filter(ledger):
    with ledger._original() as book:
        book.add(Purpose(run="old", round=1, release=gaussian(0.01), rows=""), 18, 0.09)
        ledger._commit(book)
    for asked in (gaussian(0.01), SAMPLED):
        budget = budget_after(ledger.spends(), POLICY, asked)
        assert (budget.total, budget.spent) == (total_at(18, 1.0, DELTA), 0.09)


@pytest.mark.parametrize("left", [0.9, 0.5, 0.1, 0.0])
def test_lost_spends_leave_no_more_than_either_kind_would_have(ledger, left):
    spend(ledger, gaussian(0.001))
    before = tally_of(ledger.spends())
    ledger.restore(POLICY, None, left)
    budget, found = before.budget(POLICY), budget_after(ledger.spends(), POLICY)
    if_gaussian = before.plus((1 - left) * budget.total - budget.spent, budget.order)
    assert not found.gaussian and found.share_left <= left + 1e-9
    assert found.share_left == pytest.approx(if_gaussian.budget(POLICY, SAMPLED).share_left)


def best_of_a_server(policy, size=None, steps=320):
    """Return the δ that a server reaches if it sees the privacy loss, and switches when it likes.

    It shares nothing with `switch.py`: it asks a tally what is left, and has its own lattice of the
    loss, without any weighting. What is left after a switch counts as the Rényi filter's bound.
    """
    start, limit = Tally(size=size), policy.limit
    budget = start.budget(policy)
    order, each = budget.order, 2 * (budget.total - budget.spent) / budget.order / steps
    spacing = math.sqrt(each) / 3
    loss = np.arange(-3 * limit, 4 * limit, spacing)
    kernel = norm.pdf(np.arange(-24, 25) * spacing, each / 2, math.sqrt(each)) * spacing

    def after_a_switch(tally, at):
        left = tally.switched().replace(order=at).budget(policy)
        factor = (1 - 1 / at) ** at / (at - 1)  # the most of (1 - exp(-x)) / exp((at - 1) x)
        bound = factor * np.exp((at - 1) * (loss + left.total - left.spent - limit))
        return bound * (left.spent < left.total)

    value = np.maximum(0, -np.expm1(limit - loss))
    for step in range(steps, 0, -1):
        value = np.maximum(value, after_a_switch(start.plus(step * each * order / 2, order), order))
        value = np.correlate(np.pad(value, 24, "edge"), kernel)
    if size is None:
        return np.exp(np.interp(0, loss, np.log(value + 1e-300)))
    for at in open_orders(limit, policy.delta):
        value = np.maximum(value, after_a_switch(start, at))
    return value @ norm.pdf(loss, size.mu**2 / 2, size.mu) * spacing


@pytest.mark.parametrize(
    ("limit", "delta", "sized"),
    [
        (1.0, 1e-5, False),
        (1.0, 1e-5, True),
        *(
            pytest.param(*each, marks=pytest.mark.drill)
            for each in itertools.product([0.1, 0.5, 4.0, 8.0], [1e-3, 1e-5, 1e-8], [False, True])
        ),
    ],
)
def test_no_time_of_the_switch_takes_a_server_past_delta(limit, delta, sized):
    size = size_within(limit, delta) if sized else None
    assert 0.9 < best_of_a_server(Policy(epsilon=limit, delta=delta), size) / delta <= 1


@pytest.mark.parametrize("kept", [0.0, 0.8])
def test_that_check_catches_a_switch_that_is_too_cheap(monkeypatch, kept):
    true = tally_module.switch_cost
    monkeypatch.setattr(tally_module, "switch_cost", lambda *given: kept * true(*given))
    assert best_of_a_server(POLICY) > DELTA


def true_epsilon_of_a_random_series(ledger, seed):
    """Offer random releases. Return Opacus's ε of those that were accepted, over the limit."""
    random = np.random.default_rng(seed)
    policy, accountant = Policy(epsilon=float(random.choice([0.5, 1, 4]))), PRVAccountant()
    gaussian_until = random.choice([0, 2, 4, 99])
    for number in range(16):
        noise = float(random.uniform(1, 2) * 1.2**number / policy.limit)
        release = GaussianNoise(noise_multiplier=5 * noise, rows_per_person=1 + number % 2)
        if number >= gaussian_until and random.random() < 0.6:
            release = plan(noise_multiplier=1 + 2 * noise)
        with contextlib.suppress(OverBudget):
            spend(ledger, release, policy)
    for each in (each.purpose.release for each in ledger.spends()):
        sampled = (
            (each.batch_size / each.rows, each.steps) if isinstance(each, RegionPlan) else (1, 1)
        )
        accountant.history.append((each.noise_multiplier / each.rows_per_person, *sampled))
    error = policy.limit / 100
    return (accountant.get_epsilon(DELTA, eps_error=error) - error) / policy.limit


@pytest.mark.filterwarnings("ignore:Optimal order", "ignore:divide by zero")
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(each, marks=pytest.mark.drill) for each in range(1, 24))]
)
def test_whatever_a_ledger_accepts_is_within_its_epsilon_by_opacus(ledger, seed):
    assert 0.5 < true_epsilon_of_a_random_series(ledger, seed) <= 1


def test_nodes_pay_for_a_full_batch_run_that_the_renyi_filter_refused(tmp_path, capsys):
    federation = LoopbackFederation.create(tmp_path, 1, POLICY)
    with pytest.raises(FedprivError, match=r"mechanism\.epsilon=0\.98 would fit\.$"):
        federation.submit("run", "mechanism.epsilon=1", "train.batch_size=280")
    run = federation.submit("run", "mechanism.epsilon=0.98", "train.batch_size=280")
    assert 0.98 <= stored_ledgers(run).regions["East"].epsilon < 1
    assert main(["deploy", "ledger", str(federation.regions["East"].folder)]) == 0
    assert "stays within ε = 1" in capsys.readouterr().out


@pytest.mark.drill
def test_a_run_that_switches_is_quoted_as_it_is_charged_and_both_ends_say_so(tmp_path, capsys):
    federation = LoopbackFederation.create(tmp_path, 1, POLICY)
    federation.submit("first", "mechanism.epsilon=0.6", "train.batch_size=280")
    with pytest.raises(FedprivError, match="sampled batches") as refused:
        federation.submit("run", "mechanism.epsilon=0.7")
    advised = refused.value.fix.split()[3]
    federation.submit("run", advised)
    kit = federation.regions["East"]
    assert budget_after(kit.ledger().spends(), POLICY).share_left < 0.04
    assert main(["deploy", "ledger", str(kit.folder)]) == 0
    said = capsys.readouterr()
    assert "leave their exact rule" in said.err and "went on the switch" in said.out
