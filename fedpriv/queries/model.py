"""What the queries that are asked at a model have in common."""

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.core.settings.training import AggregationName
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.region_input import with_region_feature
from fedpriv.models.module import sources
from fedpriv.models.module.model import ModuleModel, columns_of
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.policy import LARGEST_WEIGHT, listed
from fedpriv.queries.query import Node, Query

_MOST_HIDDEN_LAYERS = 16


class ModelQuery(Query):
    """A query that comes with a model's weights."""

    architecture: Architecture

    @property
    def question(self) -> str:
        return "models"

    @property
    def model_size(self) -> int:
        return self.architecture.size

    def objection_to_architecture(self, node: Node) -> str | None:
        architecture, policy = self.architecture, node.policy
        if node.schema.optional_target is None:
            return "its schema has no target"
        try:
            encoding = Encoding(with_region_feature(node.schema, architecture.regions))
        except FedprivError:
            return "the model has too many inputs"
        task = task_for(node.schema)
        if (architecture.inputs, model_for(architecture).task) != (encoding.width, task):
            return "the model does not fit its schema"
        # With too few bins or too many columns, the records would decide whether the answer fails.
        if binning := architecture.binning:
            binned = [(column.start, column.stop) for column in binning.columns]
            encoded = [(block.start, block.stop) for block in encoding.blocks]
            if binned != encoded or binning.target_bins != task.bin_count:
                return "the model's bins do not fit its schema"
        if (terms := architecture.regions) and (
            (terms.cells, terms.continuous) != (max(task.width, 2), not task.has_classes)
        ):
            return "the model's counts by region do not fit its target"
        if module := architecture.module:
            if module.columns != columns_of(encoding.blocks):
                return "the module's columns do not fit its schema"
            if module.path not in policy.modules:
                return f"its policy does not name that module (allowed: {listed(policy.modules)})"
        if len(architecture.hidden) > _MOST_HIDDEN_LAYERS:
            return f"a model may have at most {_MOST_HIDDEN_LAYERS} hidden layers"
        if architecture.size > policy.max_parameters:
            return f"its policy allows at most {policy.max_parameters:,} parameters"
        return None

    def objection_to_model(self, model: Floats, aggregation: AggregationName) -> str | None:
        if np.abs(model).max() > LARGEST_WEIGHT:
            return "the model has diverged (is train.learning_rate too large?)"
        return None

    def prepare(self) -> str | None:
        """Import the user's own module, which the policy has been found to name."""
        if not isinstance(model := model_for(self.architecture), ModuleModel):
            return None
        sources.serve(model.spec.path)
        try:
            model.network()
        except FedprivError as error:
            notify(str(error))  # it may quote the node's own paths, so it stays here
            return "its module is not installed, or is not the one of the run"
        return None
