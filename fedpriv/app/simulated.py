"""A simulated region: its rows and its seed come from the run's folder."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from flwr.app import Context
from numpy.typing import NDArray

from fedpriv.app.curator import SharedDraw
from fedpriv.app.last_answer import answer_once
from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.rows import Columns, Rows
from fedpriv.models.hardware import use_threads
from fedpriv.privacy.randomness import DealtStream, SecureStream, SeededStream, Stream
from fedpriv.queries.query import Query
from fedpriv.store import region_files, truth
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.pinned.client import context_of
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.aggregation.secure.primitives import public_key
from fedpriv.strategies.messages import Refusal, Request


@dataclass(frozen=True)
class SimulatedRegion:
    run: SavedRun
    name: str
    loaded: dict[
        tuple[str, str], Rows | Columns
    ]  # by region and part, for all that this process serves

    @staticmethod
    def open(context: Context, request: Request) -> "SimulatedRegion":
        if "partition-id" not in context.node_config:  # a real node reads no path from a message
            raise Refusal("it was not started with `fedpriv deploy node`")
        if request.run_folder and not Path(request.run_folder).exists():
            raise Refusal(
                f"its machine does not see {request.run_folder}; "
                "put out on a disk that every machine has under the same path"
            )
        try:
            run, loaded = _opened(request.run_folder, request.run_id)
        except FedprivError as error:
            raise Refusal(str(error)) from error
        return SimulatedRegion(run, request.region, loaded)

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        query, settings = request.query, self.run.settings
        try:
            if not self.loaded:
                use_threads(settings.threads)
            if (key := (self.name, query.part)) not in self.loaded:
                self.loaded[key] = getattr(truth.load_region(self.run, self.name), query.part)
            stream = self._stream(request, model)
            answer = partial(query.answer, model, self.loaded[key], stream, settings)
            if request.is_answered_once and not self.is_seeded(request):
                return answer_once(self.folder, request, model, answer)
            return answer()
        except FedprivError as error:
            raise Refusal(str(error)) from error

    def _stream(self, request: Request, model: Floats) -> Stream:
        if self.is_seeded(request) or not (request.query.is_share and request.roster):
            return region_stream(self.run, self.name, request.round, request.query)
        names = sorted(request.roster.weights)
        # Neither a move nor an upgrade makes it another question.
        question = context_of(request.model_copy(update={"run_folder": None, "version": ""}), model)
        noise = SharedDraw(truth.private_folder(self.run), question, len(names))
        return DealtStream(partial(noise.share, names.index(self.name)))

    def is_seeded(self, request: Request) -> bool:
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

    def pinned_keys(self) -> PinnedKeys:
        return _made_up_keys(self.run.manifest.id, tuple(self.run.manifest.names))[self.name]


@lru_cache(maxsize=1)
def _made_up_keys(run_id: str, names: tuple[str, ...]) -> dict[str, PinnedKeys]:
    """Every process of a simulation derives the same. No masked value is stored."""
    secrets = {name: bytes.fromhex(digest([run_id, name])) for name in names}
    members = {name: public_key(secret) for name, secret in secrets.items()}
    return {name: PinnedKeys(name, secret, members) for name, secret in secrets.items()}


def region_stream(run: SavedRun, region: str, round_number: int, query: Query) -> Stream:
    """Return the stream from which a region draws its batches and noise for a query."""
    if run.settings.randomness == "secure":
        return SecureStream()
    labels = query.seed_labels(run.settings, run.manifest.stream_salt, region, round_number)
    return SeededStream(*labels)


@lru_cache(maxsize=1)
def _opened(folder: str, run_id: str) -> tuple[SavedRun, dict[tuple[str, str], Rows | Columns]]:
    return SavedRun.open(folder), {}
