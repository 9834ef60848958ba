"""A round records what was sent and what came back, whatever the server does with them."""

from dataclasses import dataclass

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from strategies.aggregation.network import new_run
from support import train_on

from fedpriv import FedprivError, PrivateFedAvg
from fedpriv.app import client
from fedpriv.app.local_grid import LocalGrid
from fedpriv.attacks.membership.interface import release_series
from fedpriv.attacks.reconstruction.observation import observations
from fedpriv.core.rows import Rows
from fedpriv.jobs.federations import Federation, train_federations
from fedpriv.store import truth
from fedpriv.store.observers import observe


class Momentum:
    velocity = 0.0

    def step(self, model, aggregate):
        self.velocity = 0.9 * self.velocity + aggregate
        return model + self.velocity


class WithMomentum(Momentum, PrivateFedAvg):
    pass


class Singling(PrivateFedAvg):
    def model_to_send(self, server_round, region, model):
        return 2 * model if region == "Pacific" else model


class Halving(PrivateFedAvg):
    """Changes the model where Flower's own strategies do."""

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return ArrayRecord({k: Array(v.numpy() / 2) for k, v in arrays.items()}), metrics


def trained(strategy, aggregation="plain"):
    run = new_run(aggregation, "train.rounds=3")
    train_on(run, LocalGrid(client.app, 7), strategy=strategy)
    return run


def true_means(run):
    own = {name: observe(run, "region", name).rounds for name in run.recipe.names}
    return [np.mean([own[name][n].updates[name] for name in own], axis=0) for n in range(3)]


@pytest.mark.parametrize("strategy", [WithMomentum, Halving])
def test_attacks_get_the_aggregate_and_not_the_servers_step(strategy):
    run = trained(strategy, "secure")
    view, means = observe(run, "server"), true_means(run)
    last = view.rounds[-1]
    assert np.abs(last.after - last.before - means[-1]).max() > 1e-3
    (series,) = release_series(view)
    for found in (
        [each.update for each in series],
        [o.changes[0].change for o in observations(view, 1)][-3:],
    ):
        np.testing.assert_allclose(found[-1], means[-1], atol=1e-6)
    np.testing.assert_array_equal(
        series[-1].before, last.before / (2 if strategy is Halving else 1)
    )


def test_a_shadow_federation_takes_the_same_step_as_the_run():
    @dataclass
    class Shadow(Momentum, Federation):
        pass

    run = trained(WithMomentum)
    parts = [region.train for region in truth.load_regions(run)]
    ends = np.cumsum([len(part) for part in parts])
    members = dict(zip(run.recipe.names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    shadow = Shadow(run.recipe, run.round(0).model, members, (0, run.manifest.stream_salt))
    *_, (last,) = train_federations(Rows.concat(parts), [shadow])
    np.testing.assert_array_equal(last.after, run.round(3).model)
    np.testing.assert_array_equal(last.aggregate, observe(run, "server").rounds[-1].aggregate)


def test_a_model_sent_to_one_region_is_recorded_for_those_who_saw_it():
    run = trained(Singling)
    first = observe(run, "server").rounds[0]
    np.testing.assert_array_equal(first.sent_to("Pacific"), 2 * first.before)
    assert list(first.sent) == list(observe(run, "region", "Pacific").rounds[0].sent) == ["Pacific"]
    assert not observe(run, "region", "Mountain").rounds[0].sent


@pytest.mark.parametrize(
    ("strategy", "aggregation", "message"),
    [(Singling, "secure", "do not cancel"), (WithMomentum, "ckks", "without the key")],
)
def test_what_an_aggregation_cannot_do_is_refused(strategy, aggregation, message):
    with pytest.raises(FedprivError, match=message):
        trained(strategy, aggregation)
