"""Cut a saved run down to what one observer saw."""

from collections.abc import Sequence

from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Observer
from fedpriv.core.view import SeenRound, View
from fedpriv.store import region_files
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import SavedRun


def observe(run: SavedRun, observer: Observer, region: str | None = None) -> View:
    """`model` gets the final model, `region` every global model and its own updates, and
    `server` all that reached the server. `region` defaults to the first one.

    Under CKKS the server sees no round and no model, and nor does anyone who lacks the key.
    """
    run.require_finished()
    recipe, schema = run.recipe, run.manifest.table_schema
    if observer == "model":
        final = _clear_models(run, [run.round(recipe.rounds)])
        return View(observer, None, recipe, schema, final[0] if final else None, ())
    own = _existing_region(run, region) if observer == "region" else None
    saved = run.rounds()
    blind = observer == "server" and recipe.aggregation == "ckks"
    if blind or not (models := _clear_models(run, saved)):
        return View(observer, own, recipe, schema, None, ())
    queries = {asked.round: asked.queries for asked in run.log().requests}  # of the last attempt
    rounds = tuple(
        SeenRound(
            each.number,
            before,
            after,
            each.weights,
            each.updates if own is None else _own_update(run, each, own),
            each.masked if own is None else {},
            {name: model for name, model in each.sent.items() if own in (None, name)},
            each.mean,
            queries[each.number],
        )
        for each, before, after in zip(saved[1:], models[:-1], models[1:], strict=True)
    )
    return View(observer, own, recipe, schema, models[-1], rounds)


def global_models(run: SavedRun) -> list[Floats]:
    """The initial model and each finished round's; empty if this copy cannot decrypt them."""
    return _clear_models(run, run.rounds())


def _clear_models(run: SavedRun, rounds: Sequence[SavedRound]) -> list[Floats]:
    models = []
    for saved in rounds:
        if saved.model is not None:
            models.append(saved.model)
        elif saved.encrypted is not None and region_files.key_file(run).exists():
            models.append(_decrypt(run, saved.encrypted))
        else:
            return []
    return models


def _decrypt(run: SavedRun, model: ckks.EncryptedModel) -> Floats:
    path = region_files.key_file(run)
    try:
        return ckks.load_key(path).decrypt(model, run.recipe.architecture.size)
    except ckks.BadCiphertext as error:
        raise FedprivError(
            f"{path} does not open this run's models.",
            f"Put the key that the regions trained with in its place: its id is {model.key_id}.",
        ) from error


def _own_update(run: SavedRun, saved: SavedRound, name: str) -> dict[str, Floats]:
    if name in saved.updates:
        return {name: saved.updates[name]}
    update = region_files.load_update(run, name, saved.number) if name in saved.weights else None
    return {} if update is None else {name: update}


def _existing_region(run: SavedRun, region: str | None) -> str:
    names = run.recipe.names
    if region is not None and region not in names:
        raise FedprivError(
            f"This run has no region {region!r}.", f"Use one of: {', '.join(names)}."
        )
    return region or names[0]
