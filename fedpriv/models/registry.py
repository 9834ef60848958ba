"""Every kind of model and of task. Whatever is listed here falls under the contract tests."""

from functools import lru_cache

from fedpriv.core.recipe import Architecture
from fedpriv.datasets.schema import Schema
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.dense.model import DenseNetwork
from fedpriv.models.model import Model
from fedpriv.models.module.model import ModuleModel
from fedpriv.models.tasks.classification import Classification
from fedpriv.models.tasks.regression import Regression
from fedpriv.models.tasks.task import Task

MODELS: dict[str, type[Model]] = {
    "dense": DenseNetwork,
    "additive": BinnedModel,
    "wide_deep": BinnedModel,
    "module": ModuleModel,
}
TASKS: dict[str, type[Task]] = {"classification": Classification, "regression": Regression}


@lru_cache(maxsize=16)
def model_for(architecture: Architecture) -> Model:
    """Return the model that a run or a request describes."""
    task = TASKS[architecture.task](architecture.classes, architecture.amounts)
    return MODELS[architecture.kind](architecture, task)


def task_for(schema: Schema) -> Task:
    """Return the task that the schema's target sets."""
    continuous = schema.target.continuous
    return Regression(1, continuous) if continuous else Classification(len(schema.classes))
