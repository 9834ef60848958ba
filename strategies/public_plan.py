"""A run that is planned from a schema and declared sizes alone."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import read_schema
from fedpriv.jobs.planning import plan_training
from fedpriv.privacy.terms import NoisySize
from fedpriv.store.run import Manifest

PathLike = str | os.PathLike[str]

_OWN_SETTINGS = ("model", "train", "trainer", "mechanism", "aggregation", "federation", "seed")


def as_deployed(settings: Settings) -> Settings:
    """Return the settings of a server that holds no records, and whose nodes draw the noise."""
    return settings.replace(dataset=DatasetSettings(name="table"), randomness="secure", attacks=())


def deployed_manifest(
    settings: Settings, schema: Schema, sizes: Mapping[str, int], charged: Sequence[NoisySize] = ()
) -> Manifest:
    """Return the manifest of a run whose server holds no records. `charged` comes out of its ε."""
    real = as_deployed(settings)
    return Manifest(
        origin="deployment",
        settings=real,
        recipe=plan_training(real, schema, sizes, charged, real=tuple(sizes)),
        table_schema=schema,
        fingerprint=digest([schema.to_dict(), sizes]),
        rows=sum(sizes.values()),
        test_rows={},
    )


def own_manifest(
    schema: PathLike | None,
    regions: Mapping[str, int] | None,
    values: Mapping[str, Any],
    out: PathLike | None,
) -> Manifest:
    """Return the manifest for a user's own Flower app, from the strategy's arguments."""
    if schema is None or not (regions and isinstance(regions, Mapping)):
        raise FedprivError(
            "PrivateFedAvg needs a schema and the regions.",
            'Write PrivateFedAvg("schema.yaml", {"North": 400, "South": 300}).',
        )
    for name, rows in regions.items():
        if not (isinstance(name, str) and isinstance(rows, Integral) and int(rows) > 0):
            raise FedprivError(
                f"{name!r}: {rows!r} is not a region's name and size.",
                "Give each name as text, with a whole number of rows above 0.",
            )
    settings = with_values({"trainer": "fused"}, {**values, "out": out})
    for key in values:
        if key.partition(".")[0] not in _OWN_SETTINGS:
            raise FedprivError(
                f"{key} does not apply to a Flower app of your own.",
                f"Use the keys of {', '.join(_OWN_SETTINGS)}.",
            )
    if settings.aggregation.name == "ckks":
        raise FedprivError(
            "Under aggregation=ckks the server never gets the model.",
            "Use aggregation=secure, or `fedpriv deploy`, which hands out the key.",
        )
    if settings.aggregation.name == "pinned":
        raise FedprivError(
            "aggregation=pinned and mechanism=distributed rest on keys that the regions have "
            "pinned, and on a ledger that answers each round once.",
            "Use `fedpriv deploy`, which has both, or mechanism=dp_sgd with aggregation=secure.",
        )
    if settings.aggregation.smallest_sum < SMALLEST_SUM:
        raise FedprivError(
            f"The nodes of `client_app` join no sum of fewer than {SMALLEST_SUM} regions.",
            "Leave aggregation.min_regions out.",
        )
    sizes = {name: int(regions[name]) for name in sorted(regions)}
    return deployed_manifest(settings, public_schema(schema), sizes)


def public_schema(path: PathLike) -> Schema:
    """Return the schema in a file, unless it is a draft: every party gets it."""
    if (schema := read_schema(Path(path))).inferred:
        raise FedprivError(
            f"{path} says that it was read off private rows, and every region would get it.",
            "Replace its ranges and categories with public ones, then set `inferred: false`.",
        )
    if schema.cost and schema.cost.is_seeded:
        raise FedprivError(
            f"{path} was drafted with seeded noise, which can be removed.",
            "Draft it again with `fedpriv inspect FILE --schema OUT --epsilon E`.",
        )
    return schema
