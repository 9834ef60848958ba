"""A simulated region's last answer, kept so that an interrupted round can be finished for free."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fedpriv.core import files
from fedpriv.core.arrays import Floats
from fedpriv.strategies.messages import Refusal, Request

FILE, FORMAT = "answer.safetensors", 1


def answer_once(
    folder: Path, request: Request, model: Floats, compute: Callable[[], NDArray[Any]]
) -> NDArray[Any]:
    """Return the one answer that an attempt at a round ever gets. It is on disk by then.

    Raises Refusal if the attempt was answered and that answer cannot be repeated. The server then
    begins a new attempt, which counts towards ε.
    """
    path, question = folder / FILE, request.digest(model)
    attempts: dict[str, int] = {}  # the last that was answered, by round
    if path.exists():
        tensors, notes = files.read_tensors(path)
        files.require_format(path, notes, FORMAT)
        if notes["question"] == question:
            return tensors["answer"]
        attempts = notes["attempts"]
    if request.attempt <= attempts.get(str(request.round), -1):
        raise Refusal("it has answered this attempt, and cannot repeat that answer")
    attempts[str(request.round)] = request.attempt
    answer, notes = compute(), {"format": FORMAT, "question": question, "attempts": attempts}
    files.write_tensors(path, {"answer": answer}, notes, private=True)
    return answer
