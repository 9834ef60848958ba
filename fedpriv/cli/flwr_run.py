"""The ServerApp that `flwr run .` starts. Its run config `settings` holds KEY=VALUE words."""

import shlex

from fedpriv.app.server import self_starting_app
from fedpriv.cli.config import settings_from
from fedpriv.cli.run import finish
from fedpriv.runs.create import create_run
from fedpriv.store.run import SavedRun


def _create(words: str) -> SavedRun:
    return create_run(settings_from(shlex.split(words)).replace(engine="ray"))


app = self_starting_app(_create, finish)
