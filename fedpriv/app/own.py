"""The client half for a user's own Flower app: a region whose rows are a DataFrame."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from flwr.app import Context
from flwr.clientapp import ClientApp
from numpy.typing import NDArray

from fedpriv import __version__
from fedpriv.app.client import build_app
from fedpriv.core import files
from fedpriv.core.arrays import Floats
from fedpriv.core.progress import notify
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.load import load_region
from fedpriv.privacy.randomness import SecureStream
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import Greeting, Refusal, Request
from fedpriv.strategies.public_plan import PathLike, public_schema
from fedpriv.strategies.region import require_schema


def client_app(
    schema: PathLike,
    load: Callable[[Context], tuple[str, pd.DataFrame]],
    folder: PathLike | None = None,
) -> ClientApp:
    """Return the Flower ClientApp that answers `PrivateFedAvg`.

    Its noise cannot be repeated. It adds as much as the server asks for, and keeps no budget: to
    bind a server that the regions do not trust, use `fedpriv deploy`.

    Args:
        schema: The public schema's file, the same as the strategy's.
        load: Gets a node's context, and returns its region's name and training rows.
        folder: Where regions keep their secrets between messages. `aggregation=secure` needs it.

    Example:
        >>> def load(context):
        ...     name = context.node_config["region"]
        ...     return name, pandas.read_csv(f"{name}.csv")
        >>> app = fedpriv.client_app("schema.yaml", load)
    """
    public, loaded = public_schema(schema), dict[int, RegionRows]()

    def rows(context: Context) -> RegionRows:
        if context.node_id not in loaded:
            name, frame = load(context)
            loaded[context.node_id] = load_region(frame, public, name, 0, 0.0, notify=notify)
        return loaded[context.node_id]

    def greet(context: Context) -> Greeting:
        digest = files.digest(public.to_dict())
        return Greeting(version=__version__, region=rows(context).name, schema_digest=digest)

    def open_region(context: Context, request: Request) -> _OwnRegion:
        require_schema(request, public)
        if request.plan.name != (own := rows(context)).name:
            raise Refusal(f"it is the region {own.name}")
        # The run's id is the server's text, and the name the user's: neither is part of a path.
        place = files.digest([request.run_id, own.name])[:32]
        return _OwnRegion(own, None if folder is None else Path(folder) / place)

    return build_app(open_region, greet)


@dataclass(frozen=True)
class _OwnRegion:
    rows: RegionRows
    home: Path | None
    smallest_sum: int = SMALLEST_SUM

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        rows = getattr(self.rows, request.query.part)
        return request.query.answer(model, rows, SecureStream(), Resources())

    def is_seeded(self, request: Request) -> bool:
        return False

    @property
    def folder(self) -> Path:
        if self.home is None:
            raise Refusal("secure aggregation needs a `folder` in its `client_app`")
        files.make_folder(self.home, 0o700)
        return self.home

    def ckks_key(self) -> Path:
        raise Refusal("it has no CKKS key")

    def pinned_keys(self) -> PinnedKeys:
        raise Refusal("it has pinned no keys")
