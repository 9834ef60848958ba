"""A small federation whose messages a test can watch, lose and change."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from flwr.app import Message
from support import small_settings, train_on

from fedpriv.app import client
from fedpriv.app.local_grid import LocalGrid
from fedpriv.datasets.load import load
from fedpriv.runs.create import create_run
from fedpriv.store.observers import global_models, observe
from fedpriv.strategies.aggregation.secure.steps import Steps
from fedpriv.strategies.messages import Request

STAGES = ("advertise", "share", "mask", "unmask")
FIXED = ("train.learning_rate=0.1", "train.batch_size=64", "train.local_steps=2")


def new_run(aggregation, *words, out="run"):
    common = (f"aggregation={aggregation}", "mechanism=none", "train.rounds=1", *FIXED)
    settings = _settings(*common, *words).replace(out=out)
    return create_run(settings, _load(settings.dataset, settings.seed))


_load, _settings = cache(load), cache(partial(small_settings, "run"))


@dataclass
class Call:
    region: str
    round: int
    stages: set  # (stage, the round that it is for)
    message: Message
    reply: Message | None = None


@dataclass
class Network:
    """`before` and `after` get each call, and may change it or raise to lose it."""

    before: object = None
    after: object = None
    absent: tuple = ()
    calls: list = field(default_factory=list)

    def __call__(self, message, context):
        request = Request.read(message.content)
        steps = Steps.read(message.content, "steps") if "steps" in message.content else Steps()
        stages = {(stage, step.round) for stage in STAGES if (step := getattr(steps, stage))}
        call = Call(request.region, request.round, stages, message)
        self.calls.append(call)
        if self.before:
            self.before(call)
        context.state.clear()  # as if every message met a node that has just restarted
        call.reply = client.app(message, context)
        if self.after:
            self.after(call)
        return call.reply

    def train(self, run):
        train_on(run, LocalGrid(self, len(run.recipe.names)), self.absent)
        return run

    def of(self, stage):
        return [call for call in self.calls if stage in dict(call.stages)]


def losing(stages, round_number=1):
    """Each named region drops out at its stage."""

    def lose(call):
        if (stages.get(call.region), round_number) in call.stages:
            raise ConnectionError

    return lose


def aggregation_error(run):
    """The furthest that any round's step lies from the weighted mean of the regions' updates."""
    own = {name: observe(run, "region", name).rounds for name in run.recipe.names}
    models, errors = global_models(run), []
    for index, saved in enumerate(run.rounds()[1:]):
        updates = [own[name][index].updates[name].astype(float) for name in saved.weights]
        by_size = run.settings.federation.weighting == "size"
        sizes = [run.recipe.plan(name).rows for name in saved.weights] if by_size else None
        mean = np.average(updates, axis=0, weights=sizes)
        assert np.abs(mean).max() > 1e-3
        errors.append(np.abs(models[index] + mean - models[index + 1]).max())
    return max(errors)
