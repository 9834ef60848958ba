"""A real region's own model, from its file and a copy of the coordinator's run."""

from collections.abc import Iterable
from pathlib import Path

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.other_target import rows_predicting
from fedpriv.datasets.region_input import with_region_inputs
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.records import add_own_records, read_records
from fedpriv.runs.own_model import FOLDER, OwnModel, named, refine
from fedpriv.store.older import verify
from fedpriv.store.run import SavedRun


def refine_here_or_on_node(run: SavedRun, region: str | None, kit: Path | None) -> Iterable[Path]:
    """Write own models, from the records in the run or else from a kit's. Return their files."""
    if kit is None:
        return refine(run, region)
    opened = RegionKit.open(kit)
    if region is not None:
        named(region, [opened.config().region])
    return [refine_on_node(opened, run)]


def refine_on_node(kit: RegionKit, run: SavedRun) -> Path:
    """Write the region's own model into its kit. Its file may have changed since the run."""
    run.require_finished()
    verify(run)
    if run.manifest.regions_schema != kit.schema():
        raise FedprivError(
            f"{run.path} was trained with another schema than that of {kit.folder}.",
            "Ask the coordinator for a copy of a run of this federation.",
        )
    if run.recipe.aggregation == "ckks":
        add_own_records(kit, run)  # which opens the model with the region's key
    rows = read_records(kit, kit.local()).rows
    if target := run.manifest.other_target:
        rows = rows_predicting(rows, kit.schema(), target)
    if not len(rows.train):
        raise FedprivError(
            f"{rows.name} has no training row with a value of the model's target.",
            "Use the shared model: `fedpriv predict RUN FILE`.",
        )
    rows = with_region_inputs(rows, run.recipe.architecture.regions)
    label = kit.run_folder(run.manifest.id).name[:8]
    return OwnModel.of(run, rows).write(kit.private / FOLDER, label)
