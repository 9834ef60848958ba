"""Flower's own command, kept off the network. `make install` makes it the checkout's `flwr`."""

import os
from pathlib import Path

from fedpriv.app.processes import child_environment

if __name__ == "__main__":
    flwr_home = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr").resolve()
    os.environ.update(child_environment(flwr_home / "fedpriv-home"), FLWR_HOME=str(flwr_home))
    from fedpriv.app.flower_internals import flower_command

    flower_command()
