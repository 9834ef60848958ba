"""Finished shadow federations, kept in the run so that an interrupted attack loses none."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import fedpriv.attacks.membership
import fedpriv.privacy
import fedpriv.training
from fedpriv.attacks.membership.interface import Remember
from fedpriv.core import kernels, truth
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Tensors, digest
from fedpriv.core.manifest import installed_versions
from fedpriv.core.progress import notify
from fedpriv.core.saved_run import SavedRun


def shadow_cache(run: SavedRun) -> Remember:
    """An attack's key covers data and settings; this adds the code, and the run's own stamp."""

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
    """Changes with any source file or library that shadows are trained by."""
    packages = (fedpriv.attacks.membership, fedpriv.privacy, fedpriv.training, kernels)
    found = [file for each in packages for file in sorted(Path(each.__path__[0]).iterdir())]
    sources = [file for file in found if file.suffix in (".py", ".c", ".h")]
    contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sources]
    return digest([contents, kernels.available, installed_versions()])
