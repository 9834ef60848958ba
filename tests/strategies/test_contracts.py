"""What every Query and every Aggregator must do. A new member of either is held to it."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from dp_accounting import gaussian_mechanism
from flwr.app import RecordDict
from strategies.aggregation.network import new_run
from support import request_for

from fedpriv.app import client, simulated
from fedpriv.app.local_grid import LocalGrid
from fedpriv.core import ckks
from fedpriv.core.recipe import Architecture, BinnedColumn, Binning, RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.registry import model_for
from fedpriv.privacy import budget
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.randomness import SecureStream, SeededStream
from fedpriv.privacy.snapping import grid_step
from fedpriv.privacy.terms import GaussianNoise, composed
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.kinds import query_from
from fedpriv.queries.query import KINDS
from fedpriv.queries.scores import AccuracyQuery, CalibrationQuery
from fedpriv.queries.updates import TrainingQuery
from fedpriv.store import region_files, truth
from fedpriv.strategies.aggregation.base import RoundTask
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import BadMessage
from fedpriv.strategies.transport import RoundFailed, Transport

NETWORK = Architecture(inputs=6, hidden=(8,), classes=12)
WEIGHTS = model_for(NETWORK).initial_weights(np.random.default_rng(0))
COLUMNS = [BinnedColumn(start=at, bins=20, edges=np.linspace(-1, 1, 19)) for at in range(6)]
BINS = Binning(columns=COLUMNS, target_bins=12, softness=1, roughness=1, count_noise=0)
BINNED = Architecture(inputs=6, hidden=(), classes=12, binning=BINS)


def training(mechanism, noise, person=1):
    # One step on all rows, so that the answer is one noised sum.
    sizes = {"rows": 40, "batch_size": 40, "steps": 1, "rows_per_person": person}
    noised = {"mechanism": mechanism, "noise_multiplier": noise, "clip_norm": 0.01}
    return TrainingQuery(
        architecture=NETWORK, plan=RegionPlan(name="", learning_rate=0.5, **sizes, **noised)
    )


def shared(noise, person=1):
    # Two regions, one of which colludes: the other's share is then all the noise.
    plan = training("dp_sgd", noise, person).plan
    plan = plan.replace(mechanism="distributed", summed=2, colluders=1)
    return TrainingQuery(architecture=NETWORK, plan=plan)


def counts(make, noise, person=1):
    return CountsQuery.before(BINNED, make(noise, person).plan.replace(counting_noise_ratio=1))


def scoring(kind, noise, person=1, **sharing):
    terms = GaussianNoise(noise_multiplier=20 * noise, rows_per_person=person, **sharing)
    return kind(architecture=NETWORK, noise=terms)


# Each makes a query from a level of noise, and from the rows that one person has.
QUERIES = {
    "dp_sgd": partial(training, "dp_sgd"),
    "gaussian": partial(training, "gaussian"),
    "distributed": shared,
    "counts": partial(counts, partial(training, "dp_sgd")),
    "shared counts": partial(counts, shared),
    "accuracy": partial(scoring, AccuracyQuery),
    "shared calibration": partial(
        scoring, partial(CalibrationQuery, score_bins=64), summed=2, colluders=1
    ),
}
each_query = pytest.mark.parametrize("make", QUERIES.values(), ids=QUERIES)


def rows(seed, count=40, scale=1):
    random = np.random.default_rng(seed)
    x = scale * random.standard_normal((count, 6), np.float32)
    return Rows(x, random.integers(12, size=count), np.arange(count))


def answer(query, table, stream=None):
    return query.answer(model_of(query), table, stream or SeededStream(0), Resources())


def model_of(query):
    return WEIGHTS if query.architecture == NETWORK else np.zeros(BINNED.size, np.float32)


def noised(query, values):
    """The values of an answer that the query fills."""
    return values[query.span] if query.is_update and not query.is_share else values


def test_every_query_is_listed():
    # These are held to the same contract in jobs/tables and jobs/regression.
    on_columns = {KINDS[kind] for kind in ("tables", "regression_histograms", "regression_step")}
    assert {type(make(1.0)) for make in QUERIES.values()} | on_columns == {
        kind for kind in KINDS.values() if kind.__module__.startswith("fedpriv.")
    }


@each_query
def test_a_query_is_plain_data(make):
    assert query_from(json.loads(make(1.0).model_dump_json())) == make(1.0)


@each_query
@pytest.mark.parametrize("count", [0, 40])
def test_an_answer_has_the_stated_form_whatever_the_rows(make, count):
    query = make(1.0)
    found = answer(query, rows(0, count))
    assert (found.shape, found.dtype) == ((query.size,), query.dtype) and np.isfinite(found).all()


@each_query
@pytest.mark.parametrize("person", [1, 3])
def test_one_person_moves_the_answer_by_no_more_than_the_sensitivity(make, person):
    query, moves = make(0.0, person), []
    for seed in range(30):
        others, added = (
            rows(seed, 1 + seed % 5),
            rows(100 + seed, 1, 50).take(np.zeros(person, int)),
        )
        difference = answer(query, Rows.concat([others, added])) - answer(query, others)
        moves.append(np.linalg.norm(difference.astype(float)) / query.sensitivity)
    assert 0.6 < max(moves) <= 1.001


@each_query
def test_the_noise_is_as_stated(make):
    query, exact = make(3.0), answer(make(0.0), rows(0))
    errors = [
        noised(query, answer(query, rows(0), SeededStream(seed)) - exact) for seed in range(40)
    ]
    assert np.std(errors) == pytest.approx(query.stddev, rel=0.04)
    assert abs(np.mean(errors)) < 0.06 * query.stddev


@each_query
@pytest.mark.parametrize("person", [1, 3])
def test_the_event_is_that_of_this_noise_on_this_sensitivity(make, person):
    query = make(4.0, person)
    deviation = query.stddev / query.sensitivity
    expected = gaussian_mechanism.get_epsilon_gaussian(deviation / 3, 1e-5)
    assert epsilon(composed([(query.terms, 9)]), 1e-5) == pytest.approx(expected, rel=0.01)
    assert budget.cost(query.terms, 8) == pytest.approx(8 / 2 / deviation**2)
    assert epsilon(make(0.0).event(), 1e-5) == np.inf


@pytest.mark.parametrize("name", [name for name, make in QUERIES.items() if not make(1.0).is_share])
def test_a_secure_answer_lies_on_a_grid_and_its_dither_does_not(name):
    query = QUERIES[name](30.0)
    found, step = answer(query, rows(0), SecureStream()), grid_step(query.stddev)
    assert not (found % step).any()
    moved = (query.dither(found, model_of(query), SeededStream(0)) - found) / step
    assert np.abs(moved).max() <= 0.5 and np.std(moved) == pytest.approx(12**-0.5, rel=0.2)


class Round:
    """One query, put to the seven regions of a simulated run through the real client."""

    def __init__(self, aggregation, query, absent=()):
        noisy = ["mechanism=dp_sgd"] * (aggregation == "pinned")  # or it would need everyone
        self.run = run = new_run(aggregation, "federation.weighting=size", *noisy)
        requests = {name: request_for(run, 1, name) for name in run.recipe.names}
        self.weights = run.recipe.weights(1)
        if query == "scoring":
            noise = GaussianNoise(noise_multiplier=5.0)
            accuracy = AccuracyQuery(architecture=run.recipe.architecture, noise=noise)
            requests = {name: each.replace(query=accuracy) for name, each in requests.items()}
            self.weights = dict.fromkeys(requests, 1)
        grid = LocalGrid(client.app, 7)
        nodes = dict(zip(requests, grid.get_node_ids(), strict=True))
        transport = Transport(grid, {n: nodes[n] for n in nodes if n not in absent}, 60)
        self.task = RoundTask(requests, self.weights, run.round(0).model, 5, transport)
        self.aggregator = AGGREGATORS[aggregation]()

    def play(self):
        task, aggregator = self.task, self.aggregator
        read = partial(aggregator.read, task)
        return aggregator.aggregate(
            task, task.transport.ask("train", aggregator.configure(task), read)
        )

    def opened(self, mean):
        if not isinstance(mean, ckks.EncryptedModel):
            return mean
        values = ckks.load_key(region_files.key_file(self.run)).decrypt(mean, self.task.query.size)
        return values - self.task.model if self.task.query.is_update else values

    def own_answer(self, name):
        query = self.task.requests[name].query
        stream = simulated.region_stream(self.run, name, 1, query)
        table = getattr(truth.load_region(self.run, name), query.part)
        return query.answer(self.task.model, table, stream, Resources())


each_aggregator = pytest.mark.parametrize("aggregation", AGGREGATORS)


@each_aggregator
@pytest.mark.parametrize("query", ["training", "scoring"])
@pytest.mark.parametrize("absent", [(), ("Pacific", "Mountain")])
def test_any_query_comes_back_as_the_weighted_mean_of_those_present(aggregation, query, absent):
    asked = Round(aggregation, query, absent)
    total, present = asked.play(), [n for n in asked.run.recipe.names if n not in absent]
    sizes = [asked.weights[name] for name in present]
    expected = np.average([asked.own_answer(name) for name in present], 0, sizes)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(asked.opened(total.mean), expected, atol=1e-6, rtol=1e-6)
    assert total.weights == pytest.approx(dict(zip(present, sizes / np.sum(sizes), strict=True)))
    assert set(total.failures) == set(absent)
    assert bool(total.answers) == (aggregation == "plain")


@each_aggregator
def test_without_a_quorum_there_is_no_aggregate(aggregation):
    asked = Round(aggregation, "training", ("Pacific",))
    asked.task = replace(asked.task, quorum=7)
    with pytest.raises(RoundFailed, match=r"6 of the 7.*Pacific"):
        asked.play()


@each_aggregator
def test_a_reply_that_is_not_an_answer_is_rejected(aggregation):
    asked = Round(aggregation, "training")
    for content in (RecordDict(), asked.task.content("Pacific")):
        with pytest.raises(BadMessage):
            asked.aggregator.read(asked.task, content)
