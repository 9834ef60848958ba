"""The coordinator's steps of `fedpriv deploy`."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedpriv.cli.deploy.output import orderly_stop, show_table, until_stopped
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.run import Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.deploy.kits.kit import CoordinatorKit

if TYPE_CHECKING:
    from fedpriv.deploy.coordinator.status import RegionStatus

_NO_RECORDS = "The coordinator has no records. A region does that with `fedpriv deploy attack`."
_NOT_THE_COORDINATORS = {
    "dataset": "Each region names its own file, and the kit holds the schema.",
    "randomness": "Regions always draw their noise from the operating system.",
    "engine": "A deployment runs on the regions' nodes.",
    "experiment": "Submit the runs one by one. Each is charged to the regions' budgets.",
    **dict.fromkeys(("attacks", "baselines", "leakage"), _NO_RECORDS),
}


def init(given: Namespace) -> None:
    from fedpriv.deploy.kits.address import Address
    from fedpriv.deploy.kits.creation import create_kits
    from fedpriv.privacy.policy import Policy

    server = Address.parse(given.server)
    listen = Address.parse(given.listen, server.port) if given.listen else server.default_listener()
    proposal = Policy.from_dict(
        {"epsilon": given.epsilon, "delta": given.delta, "metrics": ["accuracy"]}
    )
    kit, regions = create_kits(given.folder, given.schema, given.regions, server, listen, proposal)
    for name, each in [("The coordinator", kit), *regions.items()]:
        say(f"{name}: {each.folder}")
    say(f"Each kit's README.md says what comes next. Begin with {kit.folder / 'README.md'}.")


def server(given: Namespace) -> None:
    kit = CoordinatorKit.open(given.kit)
    with until_stopped():
        from fedpriv.deploy.coordinator.superlink import run_server

        run_server(kit)


def admit(given: Namespace) -> None:
    from fedpriv.deploy.coordinator import superlink
    from fedpriv.deploy.kits import keys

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
    from fedpriv.deploy.coordinator.status import status as read_status

    found = read_status(kit)
    doing = (
        "A run is training, so the budgets were not asked for"
        if found.training
        else "No run is training"
    )
    say(f"The server is running at {kit.config().server}. {doing}.")
    show_table(["Region", "State", "Rows", "Total ε", "Left", "Key"], map(_row, found.regions))


def _row(region: "RegionStatus") -> list[str]:
    rows = total = left = ""
    if said := region.said:
        rows, total = f"{said.rows:,}", f"{said.policy.epsilon}"
        left = "" if said.policy.epsilon == "unlimited" else f"{said.budget.share_left:.1%}"
    return [region.name, region.state, rows, total, left, (region.key or "")[:9]]


def submit(given: Namespace) -> None:
    kit = CoordinatorKit.open(given.kit)
    if given.resume and given.settings:
        raise FedprivError("A resumed run keeps its settings.", "Give --resume alone.")
    if given.resume:
        run = SavedRun.open(given.resume)
        from fedpriv.deploy.coordinator.submit import resume

        with orderly_stop():
            resume(kit, run)
    else:
        settings = run_settings(given.settings)
        from fedpriv.deploy.coordinator import submit as deployed

        with orderly_stop():
            run = deployed.submit(kit, settings)
    present(run)


def run_settings(words: Sequence[str]) -> Settings:
    from fedpriv.cli.config import normalised, parse, settings_from

    keys = [word.partition("=")[0].lstrip("+") for word in words]
    for word, key in zip(words, keys, strict=True):
        reason = _NOT_THE_COORDINATORS.get(key.partition(".")[0])
        if reason and word not in ("attacks=[]", "randomness=secure"):
            raise FedprivError(f"{shlex.quote(word)} cannot be set for a deployed run.", reason)
        if key != "out" and parse(normalised([word], sweeping=True)[0]).is_sweep_override():
            raise FedprivError(f"{word} gives several values.", _NOT_THE_COORDINATORS["experiment"])
    return settings_from([*(["trainer=fused"] * ("trainer" not in keys)), *words])


def present(run: SavedRun) -> None:
    from fedpriv.report.present import present_run
    from fedpriv.runs.lifecycle import finish

    present_run(run, finish(run))
