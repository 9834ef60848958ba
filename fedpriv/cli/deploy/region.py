"""A region's steps of `fedpriv deploy`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.deploy import orderly_stop
from fedpriv.core import files
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.deploy.kits.kit import RegionKit

if TYPE_CHECKING:
    from fedpriv.app.own_folder import OwnFolder


def join(given: Namespace) -> None:
    kit = RegionKit.open(given.kit)
    from fedpriv.deploy.kits import keys
    from fedpriv.deploy.node import joining
    from fedpriv.privacy.spends import budget_after, released_size

    local = joining.join(
        kit,
        given.file,
        rows=given.rows,
        test_share=given.test_share,
        test_seed=given.test_seed,
        dialect=_dialect(given.dialect),
    )
    authority = keys.fingerprint(keys.read_certificate(kit.ca_cert))
    name, policy = kit.config().region, kit.policy()
    if given.rows is None and not local.trial and released_size(kit.ledger().spends()):
        say(f"{name} reports {local.rows:,} training rows. That is their number with noise.")
    else:
        held_out = f"It holds out {local.test_share:.0%} of its rows, to test models on."
        say(f"{name} declares {local.rows:,} training rows. That number is public. {held_out}")
    say(f"Its budget is ε = {policy.epsilon} at δ = {policy.delta:g}, set in {kit.policy_file}.")
    if policy.epsilon != "unlimited" and (spends := kit.ledger().spends()):
        left = budget_after(spends, policy).share_left
        say(f"{left:.1%} of it is left. `fedpriv deploy ledger` shows what took the rest.")
    say(f"The certificate's fingerprint is {authority}.")
    fingerprint = keys.fingerprint(keys.read_public_key(kit.public_key))
    say(f"Send {kit.public_key} to the coordinator to admit. Its fingerprint is {fingerprint}.")
    say("Next: `fedpriv deploy roster` to share the noise, `fedpriv deploy check`, then start.sh.")


def _dialect(words: Sequence[str]) -> Dialect:
    if not words:
        return Dialect()
    from fedpriv.cli.config import settings_from

    known = [f"dataset.{name}" for name in Dialect.model_fields]
    if other := [word for word in words if word.partition("=")[0] not in known]:
        raise FedprivError(f"{other[0]} cannot be set here.", f"Use one of: {', '.join(known)}.")
    return Dialect(**settings_from(words).dataset.model_dump(include=set(Dialect.model_fields)))


def check(given: Namespace) -> None:
    kit = RegionKit.open(given.kit)
    from fedpriv.deploy.node.check import check_node

    failed = []
    for result in check_node(kit):
        say(f"{result.verdict:10}{result.subject:12} {result.text}")
        failed += [result.subject] if result.verdict == "FAILED" else []
    if failed:
        raise FedprivError(f"The node is not ready: {', '.join(failed)}.", "See the lines above.")


def node(given: Namespace) -> None:
    kit = RegionKit.open(given.kit)
    with orderly_stop(service=True):
        from fedpriv.deploy.node.supernode import run_node

        run_node(kit)


def ledger(given: Namespace) -> None:
    from fedpriv.cli.deploy.ledger import show_kits_ledger, show_ledger

    if own := _own_folder(given.kit):
        show_ledger(own.node().region, own.node().policy, own.ledger(), own.node().person)
    else:
        show_kits_ledger(RegionKit.open(given.kit))


def move(given: Namespace) -> None:
    from fedpriv.deploy.node import joining

    if own := _own_folder(given.kit):
        own.ledger().pack()
    else:
        joining.pack(RegionKit.open(given.kit))
    say(f"{given.kit} no longer answers. Copy it to its new place, and delete it here.")
    say("There, run `fedpriv deploy restore` on it.")


def restore(given: Namespace) -> None:
    from fedpriv.deploy.node import joining

    if given.left is not None and not 0 <= given.left <= 100:
        raise FedprivError(f"--left cannot be {given.left:g}.", "Give a percentage from 0 to 100.")
    left = None if given.left is None else given.left / 100
    if own := _own_folder(given.kit):
        own.ledger().restore(own.node().policy, own.node().person, left)
    elif joining.restore(RegionKit.open(given.kit), left):
        say(
            "Its mask key is deleted, as it might repeat a mask. Make a new one with "
            "`fedpriv deploy roster`, and have every region pin the roster again."
        )
    say(f"{given.kit} answers from now on. Delete every other copy that could be started.")
    ledger(given)


def _own_folder(path: Path) -> "OwnFolder | None":
    """Return the folder if it is that of a node of a user's own Flower app."""
    from fedpriv.app.own_folder import OwnFolder

    own = OwnFolder(path.expanduser().resolve())
    return own if own.node_file.exists() else None


def key(given: Namespace) -> None:
    from fedpriv.core import ckks

    kit = RegionKit.open(given.kit)
    kit.require_joined()
    if given.file:
        theirs = ckks.load_key(given.file).id
        if not kit.ckks_key.exists():
            files.write_atomically(kit.ckks_key, given.file.read_bytes(), private=True)
        elif theirs != ckks.load_key(kit.ckks_key).id:
            raise FedprivError(
                f"{kit.ckks_key} holds another key, which earlier runs may need.",
                "Move it away first.",
            )
    elif not kit.ckks_key.exists():
        ckks.create_key(kit.ckks_key)
        say("Pass this file to the other regions, by a way that the coordinator cannot read.")
    say(f"{kit.ckks_key} has the id {ckks.load_key(kit.ckks_key).id}. All regions need the same.")


def roster(given: Namespace) -> None:
    from fedpriv.deploy.kits.roster import pin, pinned_keys, readable_digest, write_card

    kit = RegionKit.open(given.kit)
    write_card(kit)
    if (pinned := pin(kit, given.cards) if given.cards else pinned_keys(kit)) is None:
        say(f"Send {kit.mask_card} to every other region. It holds nothing secret.")
        say("Then pin theirs, each saved under a name of its own: add the files to this command.")
        return
    say(f"{pinned.name} has pinned {len(pinned.members)}: {', '.join(sorted(pinned.members))}.")
    say(f"The roster's digest is {readable_digest(pinned)}.")
    say(
        "Hear that digest from each of those regions itself, never through the coordinator. "
        "A region that nobody can vouch for may be the coordinator's invention, and add no noise."
    )
    policy = kit.policy()
    if "distributed" not in policy.mechanisms or "pinned" not in policy.aggregations:
        say(
            f"Then add distributed to mechanisms, and pinned to aggregations, in {kit.policy_file}."
        )
    else:
        say(
            "From now on the node may add only a share of the noise. Its ε then holds while at "
            f"most {policy.colluders} of those regions pass their secrets to the coordinator: "
            f"that is `colluders` in {kit.policy_file}."
        )


def attack(given: Namespace) -> None:
    from fedpriv.cli.run import attack as attack_saved_run
    from fedpriv.store.run import SavedRun

    kit, run = RegionKit.open(given.kit), SavedRun.open(given.run)
    from fedpriv.deploy.node.records import add_own_records

    add_own_records(kit, run)
    attack_saved_run([str(run.path.absolute()), *given.settings])
    say("This copy now holds your records, and results that no noise protects. Keep it here.")
