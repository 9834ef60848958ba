"""Keep trained shadows in the run, for an attack that was interrupted or comes later."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import fedpriv
from fedpriv.attacks.membership.interface import Remember
from fedpriv.core import kernels
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Tensors, digest
from fedpriv.core.progress import notify
from fedpriv.store import truth
from fedpriv.store.run import SavedRun, installed_versions

_TRAINING_CODE = ("attacks", "jobs", "queries", "models", "privacy", "core/kernels")


def shadow_cache(run: SavedRun) -> Remember:
    """Return a cache in the run. An attack's key covers data and settings; this adds the code."""

    def remember(key: str, compute: Callable[[], Tensors]) -> Tensors:
        folder = truth.private_folder(run).name
        name = f"{folder}/shadows/{digest([key, code_version()])[:32]}.safetensors"
        if (run.path / name).exists():
            try:
                return run.read_tensors(name)[0]
            except FedprivError as error:
                notify(f"{error.cause} Training these shadows again.")
        tensors = compute()
        run.write_tensors(name, tensors, {})
        return tensors

    return remember


@cache
def code_version() -> str:
    """Return a digest of every source file and library that shadows are trained by."""
    root = Path(fedpriv.__file__).parent
    found = [file for folder in _TRAINING_CODE for file in sorted((root / folder).rglob("*"))]
    sources = [file for file in found if file.suffix in (".py", ".c", ".h")]
    contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sources]
    return digest([contents, kernels.available, installed_versions()])
