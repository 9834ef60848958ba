"""The reconstruction attacks on a saved run: `inversion` and `attribute`."""

import difflib
from collections.abc import Iterator

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.run import Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.schema import Schema, fold

_LISTED = 20


def check(names: list[str], settings: Settings, recipe: Recipe, schema: Schema) -> None:
    if "inversion" in names and settings.inversion.round > recipe.rounds:
        raise FedprivError(
            f"inversion.round is {settings.inversion.round}, "
            f"but the run ends with round {recipe.rounds}.",
            "Choose that round or an earlier one.",
        )
    if "attribute" in names and settings.attribute.column is not None:
        _require_feature(settings.attribute.column, schema)


def measure(names: list[str], settings: Settings, run: SavedRun) -> Iterator[tuple[str, Json]]:
    """Each attack yields its result several times, as it grows."""
    if "inversion" in names:
        from fedpriv.runs.measures.inversion.measure import measure_inversion

        yield from (("inversion", result) for result in measure_inversion(run, settings.inversion))
    if "attribute" in names:
        from fedpriv.runs.measures.attribute import measure_attribute

        yield from (("attribute", result) for result in measure_attribute(run, settings.attribute))


def _require_feature(column: str, schema: Schema) -> None:
    features = [feature.name for feature in schema.features]
    if fold(column) in map(fold, features):
        return
    listed = ", ".join(features[:_LISTED]) + ", ..." * (len(features) > _LISTED)
    if fold(column) == fold(schema.target.column):
        raise FedprivError(
            f"attribute.column is {column}, the target: the model is meant to predict it.",
            f"Choose one of its inputs: {listed}.",
        )
    close = difflib.get_close_matches(column, features, n=1)
    raise FedprivError(
        f"attribute.column is {column}, but the model has no such input.",
        f"Did you mean {close[0]}?" if close else f"Choose one of: {listed}.",
    )
