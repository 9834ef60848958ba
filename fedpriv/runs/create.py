"""Everything before the first round: check the settings, read the table, plan, claim a folder."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Recipe
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.dataset import DIVISION_KEYS
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings
from fedpriv.datasets.division import FederatedData
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.planning import plan_training
from fedpriv.jobs.training import initial_round
from fedpriv.models.export import require_exportable
from fedpriv.models.hardware import uses_gpu
from fedpriv.runs.measures import dispatch
from fedpriv.runs.predict import save_writing
from fedpriv.runs.preparation import Preparation
from fedpriv.store import truth
from fedpriv.store.run import CLASS_VALUES, Manifest, SavedRun, require_unused


def create_run(settings: Settings, data: FederatedData | Preparation | None = None) -> SavedRun:
    """Return a run with its rows and its initial model saved, and no round trained."""
    folder = Path(settings.out).expanduser() if settings.out else fresh_folder("run")
    require_unused(folder)
    uses_gpu(settings)  # refuses a device that is not there
    if isinstance(data, FederatedData):
        return _create(settings.replace(out=str(folder)), data)
    with (data or Preparation(settings)).for_a_run() as prepared:
        return _create(settings.replace(out=str(folder)), prepared)


def checked_plan(
    settings: Settings,
    schema: Schema,
    sizes: Mapping[str, int],
    charged: Sequence[SchemaCost] = (),
    real: Sequence[str] = (),
) -> Recipe:
    """Return the recipe, unless its attacks or its release would be refused later."""
    recipe = plan_training(settings, schema, sizes, charged, real)
    dispatch.check(settings, recipe, schema)
    require_exportable(schema, recipe.architecture, settings.dataset.missing_codes)
    return recipe


def _create(settings: Settings, data: FederatedData) -> SavedRun:
    for notice in data.notices:
        notify(notice)
    recipe = checked_plan(settings, data.schema, data.sizes, data.charged, data.real)
    manifest = Manifest(
        settings=settings,
        recipe=recipe,
        table_schema=data.schema,
        fingerprint=data.fingerprint,
        rows=data.rows,
        test_rows={region.name: len(region.test) for region in data.regions},
        stream_salt=stream_salt(settings, data.fingerprint),
        scored=settings.dataset.test_share > 0,
    )
    if data.public_sizes:  # run.json then holds no exact fact about the rows
        manifest = manifest.replace(
            fingerprint=digest([data.schema.to_dict(), settings.dataset.path]),
            rows=sum(data.public_sizes.values()),
            test_rows={},
            stream_salt=manifest.stream_salt if settings.randomness == "seeded" else "",
        )
    with SavedRun.create(Path(str(settings.out)), manifest) as run:
        for region in data.regions:
            truth.save_region(run, region, data.fingerprint)
        if data.class_values:  # beside the schema, whose digest must not depend on a frame's types
            run.write_json(CLASS_VALUES, {"values": list(data.class_values)})
        run.save_round(initial_round(manifest))
        if data.writing:
            save_writing(run, data.writing)
    return run


def fresh_folder(kind: str) -> Path:
    stem = Path("runs") / f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    folder, attempt = stem, 1
    while folder.exists():
        attempt += 1
        folder = stem.with_name(f"{stem.name}-{attempt}")
    return folder


def stream_salt(settings: Settings, fingerprint: str) -> str:
    """Two different noisy runs must not share noise: their difference would have none.

    Runs without noise keep the same batches for one seed, which pairs them for comparison.
    """
    if not settings.mechanism.adds_noise:
        return ""
    decisive = settings.model_dump(
        mode="json", include=set(TRAINING_SECTIONS), exclude_defaults=True
    )
    # The table enters by its content and split, so that the file's name and dialect do not matter.
    decisive["dataset"] = settings.dataset.model_dump(include=DIVISION_KEYS)
    for operational in ("timeout", "quorum"):
        decisive.get("federation", {}).pop(operational, None)
    return digest([{key: value for key, value in decisive.items() if value}, fingerprint])
