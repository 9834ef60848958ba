"""Made-up tables, and real local updates on them, for the reconstruction tests."""

import numpy as np

from fedpriv.attacks.reconstruction.attack import invert
from fedpriv.attacks.reconstruction.cells import Comparison, schema_rows
from fedpriv.attacks.reconstruction.observation import observations
from fedpriv.core.recipe import Architecture, Binning, Recipe, RegionPlan
from fedpriv.core.settings.run import InversionSettings
from fedpriv.core.view import SeenRound, View
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.federations import FedAvg, weighted_mean
from fedpriv.models.binned.bins import binned_column
from fedpriv.models.dense.network import layers
from fedpriv.models.local import local_update
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream
from fedpriv.runs.measures.rebuilt_rows import score_batch, summarise

CATEGORIES = [
    {"name": f"c{size}", "kind": "category", "categories": list("abcdefgh"[:size]), "other": False}
    for size in (2, 3, 4, 5, 6, 7)
]
NUMBERS = [
    {"name": "age", "kind": "number", "min": 18, "max": 90, "whole": True, "missing": False},
    {"name": "score", "kind": "number", "min": -1, "max": 1, "missing": False},
    {"name": "hours", "kind": "number", "min": 0, "max": 60, "whole": True, "missing": True},
]
QUICK = InversionSettings(restarts=2, iterations=120)


class World:
    """Each region holds `rows` rows, and the attacker 400 others."""

    def __init__(
        self,
        rows,
        *,
        features=(*CATEGORIES, *NUMBERS),
        classes=2,  # 0 for a continuous target
        hidden=(48, 48),
        binned=False,
        seed=0,
    ):
        values = {"classes": [f"k{n}" for n in range(classes)]} if classes else {"min": 0, "max": 1}
        target = {"column": "y", **values}
        self.schema = Schema.from_dict({"target": target, "features": list(features)})
        self.encoding, task = Encoding(self.schema), task_for(self.schema)
        self.generator = np.random.default_rng(seed)
        columns = [binned_column(block, 64) for block in self.encoding.blocks]
        bins = {"target_bins": task.bin_count, "softness": 0.1, "roughness": 7, "count_noise": 0}
        self.architecture = Architecture(
            inputs=self.encoding.width,
            hidden=hidden,
            classes=task.width,
            amounts=task.continuous,
            binning=Binning(columns=columns, **bins) if binned else None,
        )
        self.model = model_for(self.architecture).initial_weights(self.generator)
        if binned:  # as after a step, which gives every row a residual of its own
            wide = layers(self.architecture, self.model)[0][0]
            wide[:] = self.generator.normal(0, 0.03, wide.shape)
        self.size, self.known = rows, self.people(400)
        self.comparison = Comparison.from_rows(self.encoding.blocks, self.known.x)
        if not classes:
            self.comparison = self.comparison.with_target(self.known.y)

    def people(self, count):
        classes = len(self.schema.classes)
        rows = schema_rows(self.encoding.blocks, classes, count, self.generator)
        for block in self.encoding.blocks:
            if block.whole:
                numbers = rows.x[:, block.start]
                numbers[:] = block.scale(block.unscale(numbers)) * (numbers != 0)
        return rows

    def train(self, regions=1, rounds=1, summed=False, **plan):
        """The server's first observation, and the rows that the regions drew for it."""
        usual = {"batch_size": self.size, "steps": 1, "learning_rate": 0.3, "mechanism": "none"}
        plans = [RegionPlan(name=f"r{n}", rows=self.size, **usual | plan) for n in range(regions)]
        everyone, model, seen, used = self.people(regions * self.size), self.model, [], set()
        for number in range(1, rounds + 1):
            updates = {}
            for n, each in enumerate(plans):
                own, mechanism = np.arange(self.size) + n * self.size, mechanism_for(each)
                stream = SeededStream(n, number)
                rows = everyone.take(own)
                updates[each.name] = local_update(self.architecture, model, rows, mechanism, stream)
                used |= set(own[mechanism.batches(self.size, SeededStream(n, number)).rows])
            after = FedAvg().step(model, weighted_mean(updates.values(), [1] * regions))
            weights = dict.fromkeys(updates, 1 / regions)
            seen.append(SeenRound(number, model, after, weights, {} if summed else updates))
            model = after
        schedule = [list(range(regions))] * rounds
        recipe = Recipe(architecture=self.architecture, regions=plans, schedule=schedule)
        view = View("server", None, recipe, self.schema, model, tuple(seen))
        return next(observations(view, 1)), everyone.take(np.array(sorted(used)))

    def attack(self, observation, settings=QUICK):
        return invert(observation, self.known, settings, np.random.default_rng(1))

    def score(self, *pairs):
        """Of (true rows, reconstruction) pairs."""
        scores = [score_batch(self.comparison, *pair, self.known, self.generator) for pair in pairs]
        return summarise(scores, [block.name for block in self.encoding.blocks]).to_dict()

    def outcome(self, settings=QUICK, **training):
        observation, true = self.train(**training)
        rebuilt = self.attack(observation, settings)
        return rebuilt, self.score((true, rebuilt))
