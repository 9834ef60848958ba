"""A simulated region: its rows and its seed come from the run's folder."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.core.stored import region_files, truth
from fedpriv.core.stored.run import SavedRun
from fedpriv.models.hardware import use_threads
from fedpriv.models.local import local_update
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.privacy.snapping import snapped_update
from fedpriv.strategies.messages import Refusal, TrainRequest


@dataclass(frozen=True)
class SimulatedRegion:
    run: SavedRun
    name: str
    loaded: dict[str, Rows]  # by region, and shared by all that this process serves

    @staticmethod
    def open(request: TrainRequest) -> "SimulatedRegion":
        try:
            run, loaded = _opened(request.run_folder, request.run_id)
        except FedprivError as error:
            raise Refusal(str(error)) from error
        return SimulatedRegion(run, request.plan.name, loaded)

    def release(self, request: TrainRequest, model: Floats) -> Floats:
        try:
            if not self.loaded:
                use_threads(self.run.settings.threads)
            if self.name not in self.loaded:
                self.loaded[self.name] = truth.load_region(self.run, self.name).train
            update = local_update(
                request.architecture,
                model,
                self.loaded[self.name],
                mechanism_for(request.plan),
                region_stream(self.run, self.name, request.round),
                request.trainer,
                self.run.settings,
            )
        except FedprivError as error:
            raise Refusal(str(error)) from error
        return update if self.is_seeded(request) else snapped_update(update, request.plan)

    def is_seeded(self, request: TrainRequest) -> bool:
        return self.run.settings.randomness == "seeded"

    @property
    def folder(self) -> Path:
        truth.private_folder(self.run)
        folder = region_files.region_folder(self.run, self.name)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @property
    def smallest_sum(self) -> int:
        return self.run.settings.aggregation.smallest_sum

    def ckks_key(self) -> Path:
        """The first region that needs the key makes it, so that no server process ever has it."""
        truth.private_folder(self.run)
        path = region_files.key_file(self.run)
        if self.run.finished_rounds() == 0:
            ckks.create_key(path)
        if not path.exists():
            raise Refusal(f"the run's key {path} is missing; restore it from a copy")
        return path


def region_stream(run: SavedRun, region: str, round_number: int) -> Stream:
    """The stream of a region's round. In a seeded run, a scorer can replay the batches from it."""
    if run.settings.randomness == "secure":
        return SecureStream()
    return SeededStream(run.settings.seed, run.manifest.stream_salt, region, round_number)


@lru_cache(maxsize=1)
def _opened(folder: str, run_id: str) -> tuple[SavedRun, dict[str, Rows]]:
    return SavedRun.open(folder), {}
