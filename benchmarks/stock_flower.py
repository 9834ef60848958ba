"""The peer: Flower's stock FedAvg on Ray, with stock Opacus clients and no saving or accounting."""

import sys
import tempfile
from pathlib import Path

from fedpriv.app.engines import simulate
from fedpriv.app.processes import write_bundle


def write_stock_app(folder: Path, config: dict[str, str]) -> None:
    write_bundle(folder, config)
    project = folder / "pyproject.toml"
    text = project.read_text().replace("fedpriv.app.server:app", "stock_apps:server")
    text = text.replace("fedpriv.app.client:app", "stock_apps:client")
    project.write_text(text.replace('["README.md"]', '["*.py"]'))
    for name in ("stock_apps.py", "stock_opacus.py"):
        source = Path(__file__).with_name(name).read_text()
        (folder / name).write_text(source.replace("from benchmarks import", "import"))


def main(regions: Path, rounds: str) -> None:
    """`regions` holds each region's tensors as NUMBER.safetensors."""
    with tempfile.TemporaryDirectory() as scratch:
        home, done = Path(scratch), Path(scratch) / "done"
        write_stock_app(
            home / "app", {"regions": str(regions), "rounds": rounds, "done": str(done)}
        )
        simulate(home, len(list(regions.iterdir())), 1, home / "log", None)
        if not done.exists():
            sys.exit((home / "log").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
