"""`fedpriv deploy demo`: every party as a process of its own, on loopback and over TLS."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path
from unittest import mock

from fedpriv.cli.deploy.coordinator import run_settings
from fedpriv.cli.deploy.signals import orderly_stop
from fedpriv.cli.run import finish
from fedpriv.core import files
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify
from fedpriv.privacy.policy import Policy

_BUDGET = 4.0


def demo(given: Namespace) -> None:
    settings = run_settings(given.settings, "train.rounds=5")
    mechanism = settings.mechanism
    if mechanism.adds_noise and mechanism.epsilon is mechanism.noise_multiplier is None:
        settings = settings.replace(mechanism=mechanism.replace(epsilon=1.0))
    from fedpriv.cli.deploy.ledger import show_kits_ledger
    from fedpriv.deploy.coordinator.submit import submit
    from fedpriv.deploy.coordinator.superlink import find_proxy
    from fedpriv.deploy.kits.roster import pin_all
    from fedpriv.deploy.loopback import running, survey_federation

    find_proxy()
    policy = Policy.proposed(_BUDGET)
    if not mechanism.adds_noise:
        policy = policy.replace(epsilon="unlimited", mechanisms=[mechanism.name])
    if pinned := settings.aggregation.name == "pinned":
        policy = policy.replace(colluders=mechanism.colluders or 1)
    with (
        orderly_stop(),
        tempfile.TemporaryDirectory(prefix="fedpriv-demo-") as scratch,
        mock.patch.dict(os.environ, XDG_STATE_HOME=scratch),  # for the ledgers' second records
    ):
        notify(
            f"Writing a kit and a file for {given.regions} regions. Budget: ε = {policy.epsilon}."
        )
        federation = survey_federation(Path(scratch), given.regions, policy)
        first, *others = federation.regions.values()
        if pinned:
            pin_all(federation.regions)
        if settings.aggregation.name == "ckks":
            from fedpriv.core import ckks

            ckks.create_key(first.ckks_key)
            for kit in others:
                files.write_atomically(kit.ckks_key, first.ckks_key.read_bytes(), private=True)
        notify(f"Starting the server and the nodes at {federation.coordinator.config().server}.")
        with running(federation):
            try:
                out = settings.out or str(Path(scratch) / "run")
                run = submit(federation.coordinator, settings.replace(out=out))
            except RunStopped as error:
                raise FedprivError(
                    error.cause, "A demo cannot be resumed: start it again."
                ) from error
        finish(run)
        show_kits_ledger(first)
    kept = f"The run is in {run.path}." if settings.out else "Add out=FOLDER to keep the run."
    say(f"Every process has ended, and the kits and files are deleted. {kept}")
