"""Differentially private federated learning for tables, with the attacks that test it.

The names in `__all__` are the public API. Every module below this package is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedpriv.core import offline as _offline  # noqa: F401 - before anything can import Flower

if TYPE_CHECKING:
    from fedpriv.api import OwnModel, Run, open_run, plan, sweep, train
    from fedpriv.app.own import client_app
    from fedpriv.core.errors import FedprivError
    from fedpriv.estimators import FederatedClassifier, FederatedRegressor
    from fedpriv.privacy.no_free_lunch import NoFreeLunch, no_free_lunch
    from fedpriv.strategies.strategy import PrivateFedAvg
    from fedpriv.study_api import Study

__version__ = "0.3.0"
__all__ = [
    "FederatedClassifier",
    "FederatedRegressor",
    "FedprivError",
    "NoFreeLunch",
    "OwnModel",
    "PrivateFedAvg",
    "Run",
    "Study",
    "client_app",
    "no_free_lunch",
    "open_run",
    "plan",
    "sweep",
    "train",
]

_HOMES = {
    "FederatedClassifier": "estimators",
    "FederatedRegressor": "estimators",
    "FedprivError": "core.errors",
    "NoFreeLunch": "privacy.no_free_lunch",
    "PrivateFedAvg": "strategies.strategy",
    "Study": "study_api",
    "client_app": "app.own",
    "no_free_lunch": "privacy.no_free_lunch",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    # On first use, so that `fedpriv --help` and a deployed node do not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'fedpriv' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedpriv.{_HOMES.get(name, 'api')}"), name)
