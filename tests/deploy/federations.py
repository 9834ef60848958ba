"""Small federations for the deployment tests: real kits, and a Grid that needs no network."""

import contextlib
import functools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from flwr.app import Context, Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo

from fedpriv import __version__
from fedpriv.app.local_grid import LocalGrid
from fedpriv.cli.deploy.coordinator import run_settings
from fedpriv.core.files import digest
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.datasets.encoding import Encoding
from fedpriv.deploy.coordinator import submit as deployed
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import create_kits
from fedpriv.deploy.kits.kit import Address, CoordinatorKit, RegionKit
from fedpriv.deploy.node.joining import join
from fedpriv.deploy.node.records import identity
from fedpriv.deploy.node.region import app as node_app
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.scores import AccuracyQuery
from fedpriv.queries.updates import TrainingQuery
from fedpriv.strategies.messages import Request, vector_record

NAMES = ("East", "North", "South", "West")
MORE_NAMES = ("Zone 5", "Zone 6", "Zone 7")
SCHEMA = """\
format: 1
inferred: false
target: {column: left, classes: ["no", "yes"]}
region: {column: region}
features:
  - {name: age, kind: number, min: 18, max: 70, missing: false}
  - {name: pay, kind: number, min: 0, max: 100, missing: false}
  - {name: grade, kind: category, categories: [a, b, c], missing: false, other: false}
"""
BUDGET = Policy(epsilon=4.0, questions=("tables", "models"), metrics=("accuracy",))
UNLIMITED = Policy(epsilon="unlimited", mechanisms=("none", "dp_sgd"), metrics=("accuracy",))


def staff(region, rows=400):
    random = np.random.default_rng(list(region.encode()))
    age, pay = random.uniform(18, 70, rows).round(2), random.uniform(0, 100, rows).round(2)
    left = np.where(pay + random.normal(0, 10, rows) < 50, "yes", "no")
    grade = random.choice(["a", "b", "c"], rows)
    return pd.DataFrame({"region": region, "age": age, "pay": pay, "grade": grade, "left": left})


def settings(out, *words):
    small = ("train.rounds=3", "model.hidden=[4]", "train.batch_size=32", "train.learning_rate=0.5")
    merged = {word.partition("=")[0]: word for word in (*small, *words)}
    return _composed(*merged.values()).replace(out=str(out))


@functools.cache
def _composed(*words):
    return run_settings(words)


def edit(path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def new_kits(folder, regions=3, policy=BUDGET, port=1):
    folder.mkdir(exist_ok=True)
    (folder / "schema.yaml").write_text(SCHEMA)
    address = Address(host="127.0.0.1", port=port)
    names = (*NAMES, *MORE_NAMES)[:regions]
    (folder / "data").mkdir()
    for name in names:
        staff(name).to_csv(folder / "data" / f"{name}.csv", index=False)
    return create_kits(folder / "kits", folder / "schema.yaml", names, address, address, policy)


@dataclass
class LoopbackFederation:
    coordinator: CoordinatorKit
    regions: dict[str, RegionKit]
    absent: set[str] = field(default_factory=set)
    faults: dict = field(default_factory=dict)  # by region: (message, answer) -> reply

    @staticmethod
    def create(folder, regions=3, policy=BUDGET, port=1, **joining):
        coordinator, kits = new_kits(folder, regions, policy, port)
        for name, kit in kits.items():
            declared = {} if "test_seed" in joining else {"rows": 280}
            join(kit, folder / "data" / f"{name}.csv", **declared | joining)
            coordinator.set_key(name, keys.read_public_key(kit.public_key))
        return LoopbackFederation(coordinator, kits)

    def connect(self, _=None):
        return contextlib.nullcontext(_Grid(self))

    def submit(self, out, *words, target=None):
        return deployed.submit(self.coordinator, settings(out, *words), self.connect, target)

    def resume(self, run):
        deployed.resume(self.coordinator, run, self.connect)

    def rounds_charged(self, name):
        spends = self.regions[name].ledger().spends()
        return [
            each.purpose.round for each in spends if each.purpose.kind in ("counts", "training")
        ]

    def send(self, name, message_type, content):
        """A message as any server could send it."""
        grid = _Grid(self)
        return grid.send_and_receive([Message(content, grid.ids[name], message_type)])[0]

    def ask_to_train(self, name, weight=0.1, plan=None, **changes):
        return self.send(name, "train", train_content(self.regions[name], weight, plan, **changes))


def train_content(kit, weight=0.1, plan=None, scored_at=None, **changes):
    """A request to train, or with `scored_at` one for the accuracy at that noise."""
    own = identity(kit)
    usual = {"name": own.name, "rows": own.rows, "batch_size": 32, "steps": 5, "learning_rate": 0.1}
    noise = {"mechanism": "dp_sgd", "noise_multiplier": 2.0, "clip_norm": 1.0}
    shape = changes.pop(
        "architecture", Architecture(inputs=Encoding(own.schema).width, hidden=(4,), classes=2)
    )
    plan, trainer = RegionPlan(**usual | noise | (plan or {})), changes.pop("trainer", "fused")
    query = TrainingQuery(architecture=shape, plan=plan, trainer=trainer)
    if scored_at is not None:
        query = AccuracyQuery(architecture=shape, noise=GaussianNoise(noise_multiplier=scored_at))
    request = Request(
        version=__version__,
        run_id="a" * 32,
        round=1,
        region=plan.name,
        query=query,
        aggregation=changes.pop("aggregation", "plain"),
        schema_digest=digest(own.schema.to_dict()),
    ).replace(**changes)
    model = np.full(shape.size, weight, np.float32)
    return RecordDict({"request": request.record(), "model": vector_record(model)})


class _Grid(LocalGrid):
    def __init__(self, federation):
        super().__init__(self._answer, len(federation.regions))
        self.federation = federation
        self.ids = dict(zip(federation.regions, self.get_node_ids(), strict=True))

    def get_nodes(self):
        present = self.federation.coordinator.admitted().keys() - self.federation.absent
        return [
            NodeInfo(node_id=node, name=name) for name, node in self.ids.items() if name in present
        ]

    def _answer(self, message, context):
        name = next(name for name, node in self.ids.items() if node == context.node_id)
        config = {"kit": str(Path(self.federation.regions[name].folder))}
        own = Context(context.run_id, context.node_id, config, RecordDict(), {})
        fault = self.federation.faults.get(name, lambda _, answer: answer())
        return fault(message, lambda: node_app(message, own))
