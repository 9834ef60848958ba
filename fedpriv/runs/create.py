"""Everything before the first round: check the settings, read the table, plan, claim a folder."""

from datetime import datetime
from pathlib import Path

from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings
from fedpriv.core.stored import truth
from fedpriv.core.stored.run import Manifest, SavedRun, require_unused
from fedpriv.datasets.load import FederatedData, load
from fedpriv.models.hardware import uses_gpu
from fedpriv.runs.measures import dispatch
from fedpriv.runs.predict import save_class_values
from fedpriv.strategies.public_plan import checked_recipe, initial_round


def create_run(settings: Settings, data: FederatedData | None = None) -> SavedRun:
    """A run with its rows and its initial model saved, and no round trained."""
    folder = Path(settings.out).expanduser() if settings.out else fresh_folder("run")
    require_unused(folder)
    data = data or load(settings.dataset, settings.seed, stable=settings.randomness == "secure")
    for notice in data.notices:
        notify(notice)
    schema = data.schema
    sizes = {region.name: len(region.train) for region in data.regions}
    recipe = checked_recipe(settings, schema, sizes)
    dispatch.check(settings, recipe, schema)
    uses_gpu(settings)  # refuses a device that is not there
    manifest = Manifest(
        settings=settings.replace(out=str(folder)),
        recipe=recipe,
        table_schema=schema,
        fingerprint=data.fingerprint,
        rows=data.rows,
        test_rows={region.name: len(region.test) for region in data.regions},
        stream_salt=stream_salt(settings, data.fingerprint),
    )
    with SavedRun.create(folder, manifest) as run:
        for region in data.regions:
            truth.save_region(run, region)
        save_class_values(run, data.class_values)
        run.save_round(initial_round(manifest))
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
    split = {"regions", "skew", "rows", "test_share", "shadow_share"}
    decisive["dataset"] = settings.dataset.model_dump(include=split)
    for operational in ("timeout", "quorum"):
        decisive.get("federation", {}).pop(operational, None)
    return digest([{key: value for key, value in decisive.items() if value}, fingerprint])
