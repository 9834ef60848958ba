"""The coordinator's steps of `fedpriv deploy`, and the demo that plays every part."""

import os
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from fedpriv.cli.deploy import orderly_stop
from fedpriv.cli.run import finish
from fedpriv.core import files
from fedpriv.core.console import say, show_table
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import Settings
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import Address, CoordinatorKit
from fedpriv.privacy.policy import Policy
from fedpriv.store.run import SavedRun

_GREETING_SECONDS = 20
_STATES = {"online": "connected", "offline": "offline", "registered": "never connected"}
_NO_RECORDS = "The coordinator has no records. A region does that with `fedpriv deploy attack`."
_NOT_THE_COORDINATORS = {
    "dataset": "Each region names its own file, and the kit holds the schema.",
    "randomness": "Regions always draw their noise from the operating system.",
    "engine": "A deployment runs on the regions' nodes.",
    "experiment": "Submit the runs one by one. Each is charged to the regions' budgets.",
    **dict.fromkeys(("attacks", "baselines", "leakage"), _NO_RECORDS),
}
_DEMO_BUDGET = 4.0


def init(given: Namespace) -> None:
    from fedpriv.deploy.kits.creation import create_kits

    server = Address.parse(given.server)
    listen = Address.parse(given.listen, server.port) if given.listen else server.default_listener()
    proposal = Policy.proposed(given.epsilon, given.delta)
    kit, regions = create_kits(given.folder, given.schema, given.regions, server, listen, proposal)
    for name, each in [("The coordinator", kit), *regions.items()]:
        say(f"{name}: {each.folder}")
    say(f"Each kit's README.md says what comes next. Begin with {kit.folder / 'README.md'}.")


def server(given: Namespace) -> None:
    kit = CoordinatorKit.open(given.kit)
    with orderly_stop(service=True):
        from fedpriv.deploy.coordinator.superlink import run_server

        run_server(kit)


def admit(given: Namespace) -> None:
    from fedpriv.deploy.coordinator import superlink

    kit, key = CoordinatorKit.open(given.kit), keys.read_public_key(given.key)
    new = given.region not in kit.config().regions
    at_once = superlink.admit(kit, given.region, key)
    say(f"Admitted {given.region}{', a new region,' * new} with the key {keys.fingerprint(key)}.")
    if not at_once:
        say("That key was revoked before, so it works only once the server has restarted.")


def revoke(given: Namespace) -> None:
    from fedpriv.deploy.coordinator import superlink

    superlink.revoke(CoordinatorKit.open(given.kit), given.region)
    say(f"Revoked {given.region}. Its key no longer works, and new runs go without it.")


def status(given: Namespace) -> None:
    kit = CoordinatorKit.open(given.kit)
    from fedpriv.deploy.coordinator import preflight, session, superlink

    said, failures, doing = {}, {}, "No question is being asked"
    try:
        with session.connect(kit) as grid:
            names = list(preflight.connected(grid))
            replies = preflight.greet(grid, names, kit.schema_digest(), _GREETING_SECONDS)
        said, failures = replies.valid, replies.failures
    except session.Busy:
        doing = "A question is being asked, so the budgets are not shown"
    with superlink.controlling(superlink.running_superlink(kit)) as control:
        states = {key: _STATES.get(node.status) for key, node in control.nodes().items()}
    table = []
    for name, key in sorted(kit.config().regions.items()):
        state, rows, total, left = "revoked" if key is None else "not admitted yet", "", "", ""
        if key:
            state = states.get(keys.public_pem(key)) or "awaits a restart of the server"
            state = failures.get(name, state)
        if region := said.get(name):
            rows, total = f"{region.rows:,}", f"{region.policy.epsilon}"
            left = "" if total == "unlimited" else f"{region.budget.share_left:.1%}"
        table.append([name, state, rows, total, left, keys.fingerprint(key)[:9] if key else ""])
    say(f"The server is running at {kit.config().server}. {doing}.")
    show_table(["Region", "State", "Training rows", "Total ε", "Left", "Key"], table, labels=6)


def submit(given: Namespace) -> None:
    kit = CoordinatorKit.open(given.kit)
    if given.resume and (given.settings or given.target):
        raise FedprivError("A resumed run keeps its settings.", "Give --resume alone.")
    wanted = SavedRun.open(given.resume) if given.resume else run_settings(given.settings)
    from fedpriv.deploy.coordinator import submit as deployed

    with orderly_stop():
        if isinstance(wanted, SavedRun):
            deployed.resume(kit, run := wanted)
        else:
            run = deployed.submit(kit, wanted, target=given.target)
    finish(run)


def run_settings(words: Sequence[str], *defaults: str) -> Settings:
    """Return the settings of a deployed run. `words` replace the `defaults` of the same key."""
    from fedpriv.cli.config import normalised, parse, settings_from
    from fedpriv.core.settings.overrides import key_of

    for word in words:
        reason = _NOT_THE_COORDINATORS.get((key := key_of(word)).partition(".")[0])
        if reason and word not in ("attacks=[]", "randomness=secure"):
            raise FedprivError(f"{shlex.quote(word)} cannot be set for a deployed run.", reason)
        if key != "out" and parse(normalised([word], sweeping=True)[0]).is_sweep_override():
            raise FedprivError(f"{word} gives several values.", _NOT_THE_COORDINATORS["experiment"])
    given = set(map(key_of, words))
    unset = [word for word in ("trainer=fused", *defaults) if key_of(word) not in given]
    return settings_from([*unset, *words])


def demo(given: Namespace) -> None:
    """Run every party as a process of its own, on loopback and over TLS."""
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
    policy = Policy.proposed(_DEMO_BUDGET)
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
