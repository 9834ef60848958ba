"""One round, as each aggregation receives it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedpriv import __version__
from fedpriv.core import files
from fedpriv.core.arrays import Floats
from fedpriv.core.stored.rounds import SavedRound
from fedpriv.core.stored.run import SavedRun
from fedpriv.strategies.messages import TrainRequest
from fedpriv.strategies.quorum import require_quorum
from fedpriv.strategies.transport import Courier


@dataclass(frozen=True)
class RoundTask:
    run: SavedRun
    previous: SavedRound
    courier: Courier

    @property
    def number(self) -> int:
        return self.previous.number + 1

    @property
    def size(self) -> int:
        return self.run.recipe.architecture.size

    @property
    def model(self) -> Floats:
        """The model that the round starts from, where the server has it in the clear."""
        if self.previous.model is None:
            raise files.damaged(self.run.path / "rounds")
        return self.previous.model

    @property
    def weights(self) -> dict[str, int]:
        """Of every region that is asked. They come from the recipe: a region cannot claim one."""
        return asked_weights(self.run, self.number)

    def shares(self, participants: Iterable[str]) -> dict[str, float]:
        asked = self.weights
        weights = {name: asked[name] for name in participants}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def request(self, name: str) -> TrainRequest:
        run, manifest = self.run, self.run.manifest
        return TrainRequest(
            version=__version__,
            run_id=manifest.id,
            round=self.number,
            architecture=run.recipe.architecture,
            plan=run.recipe.plan(name),
            trainer=run.settings.trainer,
            aggregation=run.recipe.aggregation,
            schema_digest=manifest.schema_digest,
            run_folder=str(run.path.resolve()) if manifest.origin == "simulation" else None,
        )

    def note_request(self, names: Iterable[str]) -> None:
        """Call before asking regions to train, so that the accounting counts lost replies too."""
        self.run.note_request(self.number, [name for name in names if name in self.courier.nodes])

    def require_quorum(self, valid: int, failures: Mapping[str, str]) -> None:
        require_quorum(self.run, self.number, valid, failures)


def asked_weights(run: SavedRun, number: int) -> dict[str, int]:
    return {plan.name: run.recipe.weight(plan) for plan in run.recipe.asked(number)}
