"""The aggregator that each value of `aggregation` names."""

from typing import Any

from fedpriv.core.settings.training import AggregationName
from fedpriv.strategies.aggregation.base import Aggregator
from fedpriv.strategies.aggregation.ckks import CkksAggregator
from fedpriv.strategies.aggregation.pinned.server import PinnedAggregator
from fedpriv.strategies.aggregation.plain import PlainAggregator
from fedpriv.strategies.aggregation.secure.server import SecureAggregator

AGGREGATORS: dict[AggregationName, type[Aggregator[Any]]] = {
    "plain": PlainAggregator,
    "secure": SecureAggregator,
    "pinned": PinnedAggregator,
    "ckks": CkksAggregator,
}
