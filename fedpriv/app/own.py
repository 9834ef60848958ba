"""The client half for a user's own Flower app: a region whose rows are a DataFrame."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
from flwr.app import ConfigRecord, Context
from flwr.clientapp import ClientApp

from fedpriv.app.client import build_app
from fedpriv.app.guard import Guard, GuardedRegion
from fedpriv.app.own_folder import OwnFolder, OwnNode
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.training import MechanismName
from fedpriv.datasets.load import load_region
from fedpriv.privacy.policy import Policy
from fedpriv.strategies.messages import Refusal, Request
from fedpriv.strategies.public_plan import PathLike, public_schema

_STATE = "fedpriv"  # the key in a node's own `Context.state`


def client_app(
    schema: PathLike,
    load: Callable[[Context], tuple[str, pd.DataFrame]],
    folder: PathLike | None = None,
    *,
    epsilon: float | Literal["unlimited"] | None = None,
    delta: float = 1e-5,
    policy: Mapping[str, Any] | None = None,
    ledgers: PathLike | None = None,
) -> ClientApp:
    """Return the Flower ClientApp that answers `PrivateFedAvg`, within the node's own budget.

    Each answer is charged to the region's ledger first. A request without noise, or one past the
    budget, is refused and costs nothing.

    Args:
        schema: The public schema's file, the same as the strategy's.
        load: Gets a node's context, and returns its region's name and training rows.
        folder: Where regions keep the secrets of `aggregation=secure`. By default with the ledger.
        epsilon: Each region's budget for all runs together. It is required, and pays for runs of
            a smaller ε. "unlimited" is for a trial on data that needs no protection.
        delta: The budget's δ.
        policy: Other keys of a region's policy, such as `{"modules": ["nets:Small"]}`.
        ledgers: Where each region gets a folder for its ledger. By default
            `~/.local/state/fedpriv/regions`, so that a region's name has one budget on a machine.

    Example:
        >>> def load(context):
        ...     name = context.node_config["region"]
        ...     return name, pandas.read_csv(f"{name}.csv")
        >>> app = fedpriv.client_app("schema.yaml", load, epsilon=2)
    """
    public, loaded = public_schema(schema), dict[tuple[int, int], RegionRows]()
    own_policy, ledger_root = _policy(epsilon, delta, policy or {}), _ledger_root(ledgers)
    if public.cost:
        public.cost.require_below(own_policy.delta, "the `delta` of `client_app`")

    def rows(context: Context) -> RegionRows:
        if (node := (context.run_id, context.node_id)) not in loaded:
            name, frame = load(context)
            loaded[node] = load_region(frame, public, name, 0, 0.0, notify=notify)
        if _STATE in context.state and context.state[_STATE]["region"] != loaded[node].name:
            raise Refusal("its `load` has named two regions")
        return loaded[node]

    def guard(context: Context) -> Guard:
        # Flower starts a process for each message. Reading the rows each time would let a server
        # time that reading for free, so the name is kept.
        if _STATE not in context.state:
            context.state[_STATE] = ConfigRecord({"region": rows(context).name})
        name = str(context.state[_STATE]["region"])
        home = OwnFolder.of(name, ledger_root)
        person = public.person_column
        home.prepare(OwnNode(region=name, policy=own_policy, person=person))
        return Guard(name, public, own_policy, home.ledger())

    def open_region(context: Context, request: Request) -> GuardedRegion:
        (own := guard(context)).admit(request)
        runs = own.ledger.path.parent / "runs" if folder is None else Path(folder)
        # The run's id is the server's text, and the name the user's: neither is part of a path.
        place = files.digest([request.run_id, own.name])[:32]
        return GuardedRegion(own, partial(rows, context), runs / place)

    return build_app(open_region, lambda context: guard(context).standing())


def _policy(epsilon: float | str | None, delta: float, more: Mapping[str, Any]) -> Policy:
    if epsilon is None:
        raise FedprivError(
            "client_app needs the node's own privacy budget.",
            "Write client_app(schema, load, epsilon=2). That is the total for all runs, "
            "and must be somewhat above the ε of one.",
        )
    known = [key for key in Policy.model_fields if key not in ("format", "epsilon", "delta")]
    if unknown := [key for key in more if key not in known]:
        raise FedprivError(f"policy cannot set {unknown[0]}.", f"Its keys are {', '.join(known)}.")
    usual: dict[str, Any] = {
        "epsilon": epsilon,
        "delta": delta,
        "aggregations": ["plain", "secure"],
    }
    if epsilon == "unlimited":
        usual["mechanisms"] = get_args(MechanismName)
    return Policy.from_dict({**usual, **more})


def _ledger_root(ledgers: PathLike | None) -> Path:
    if ledgers is None:
        return files.state_folder() / "regions"
    if not (root := Path(ledgers).expanduser()).is_absolute():
        raise FedprivError(
            f"ledgers={str(ledgers)!r} depends on the folder in which Flower starts the node, and "
            "each new one would bring a new budget.",
            "Give an absolute path, or leave it out.",
        )
    return root
