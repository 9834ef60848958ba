"""A region's steps of `fedpriv deploy`."""

import math
import textwrap
from argparse import Namespace
from collections.abc import Sequence

from fedpriv.cli.deploy.signals import orderly_stop
from fedpriv.core import files
from fedpriv.core.console import say, show_table
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.deploy.kits.kit import RegionKit, person_column


def join(given: Namespace) -> None:
    kit = RegionKit.open(given.kit)
    from fedpriv.deploy.kits import keys
    from fedpriv.deploy.node import joining

    local = joining.join(
        kit,
        given.file,
        rows=given.rows,
        test_share=given.test_share,
        test_seed=given.test_seed,
        dialect=_dialect(given.dialect),
        own_key=given.own_key,
    )
    authority = keys.fingerprint(keys.read_certificate(kit.ca_cert))
    say(f"{kit.config().region} declares {local.rows:,} training rows. That number is public.")
    if given.rows is None:
        say("It comes from the file, and ε does not cover it. A published figure is safer.")
    policy = kit.policy()
    say(f"Its budget is ε = {policy.epsilon} at δ = {policy.delta:g}, set in {kit.policy_file}.")
    say(f"The certificate's fingerprint is {authority}.")
    if given.own_key:
        fingerprint = keys.fingerprint(keys.read_public_key(kit.public_key))
        say(f"Send {kit.public_key} to the coordinator. Its fingerprint is {fingerprint}.")
    say("Next: `fedpriv deploy check`, then start.sh.")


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
    show_ledger(RegionKit.open(given.kit))


def show_ledger(kit: RegionKit) -> None:
    from dp_accounting import ComposedDpEvent

    from fedpriv.core.schema_cost import SchemaCost
    from fedpriv.privacy.accounting import guarantee
    from fedpriv.privacy.ledger import Spend, budget_after, spent_without_aggregation, unit_caveat
    from fedpriv.privacy.queries import NoisyHistogram, Terms, event_of
    from fedpriv.report.trust import shared_noise

    kit.require_joined()
    policy, spends = kit.policy(), kit.ledger().spends()
    budget, rows, colluders = budget_after(spends, policy), [], list[int]()
    groups: dict[tuple[str, Terms | SchemaCost], list[Spend]] = {}
    for spend in spends:
        groups.setdefault((spend.purpose.run, spend.purpose.release), []).append(spend)
    for (run, release), alike in groups.items():
        if isinstance(release, SchemaCost):
            what = "the schema's draft"
        elif isinstance(release, NoisyHistogram):
            what = f"{'calibration' if release.bands else 'accuracy'}, noise {release.noise:.3g}"
        else:
            kind = "counts" if release.counts else "round"
            what = f"{release.mechanism} {kind}, noise {release.noise_multiplier:.4g}"
        if not isinstance(release, SchemaCost) and release.summed:
            what += f", among {release.summed}"
            colluders.append(release.colluders or 1)
        epsilon = guarantee(ComposedDpEvent([event_of(release)] * len(alike)), policy.delta).epsilon
        alone = "none" if epsilon is None else f"{epsilon:.3g}"
        cost = math.fsum(spend.cost for spend in alike)
        share = f"{budget.share(cost):.1%}" if math.isfinite(budget.total) else ""
        since = alike[0].time[:16].replace("T", " ")
        rows.append([since, run[:8], what, str(len(alike)), alone, share])
    say(f"The ledger of {kit.config().region}" + (":" if rows else " is empty."))
    if rows:
        header = ["Since (UTC)", "Run", "What", "Times", "ε alone", "Of budget"]
        show_table(header, rows, figures=False)
    if policy.epsilon == "unlimited":
        say("The policy sets no limit, so nothing is guaranteed.")
        return
    say(f"Spent {budget.share(budget.spent):.1%} of the budget; {budget.share_left:.1%} is left.")
    if budget.affords(0):
        say(f"All of it together stays within ε = {policy.epsilon:g} at δ = {policy.delta:g}.")
    else:
        say(f"That is more than the policy now allows: ε = {policy.epsilon:g} does not hold.")
    if colluders:
        say(shared_noise(min(colluders), spent_without_aggregation(spends, policy.delta)))
    if caveat := unit_caveat(spends, person_column(kit.schema())):
        say(caveat)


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
    from fedpriv.deploy.kits.roster import pin, pinned_keys, write_card

    kit = RegionKit.open(given.kit)
    write_card(kit)
    if (pinned := pin(kit, given.cards) if given.cards else pinned_keys(kit)) is None:
        say(f"Send {kit.mask_card} to every other region. It holds nothing secret.")
        say("Then pin theirs, each saved under a name of its own: add the files to this command.")
        return
    digest = " ".join(textwrap.wrap(pinned.digest, 4))
    say(f"{pinned.name} has pinned {len(pinned.members)}: {', '.join(sorted(pinned.members))}.")
    say(f"The roster's digest is {digest}.")
    say(
        "Hear that digest from each of those regions itself, never through the coordinator. "
        "A region that nobody can vouch for may be the coordinator's invention, and add no noise."
    )
    policy = kit.policy()
    if "distributed" not in policy.mechanisms or "pinned" not in policy.aggregations:
        say(
            f"Then add distributed to mechanisms, and pinned to aggregations, in {kit.policy_file}."
        )


def attack(given: Namespace) -> None:
    from fedpriv.cli.run import attack as attack_saved_run
    from fedpriv.core.stored.run import SavedRun

    kit, run = RegionKit.open(given.kit), SavedRun.open(given.run)
    from fedpriv.deploy.node.records import add_own_records

    add_own_records(kit, run)
    attack_saved_run([str(run.path.absolute()), *given.settings])
    say("This copy now holds your records, and results that no noise protects. Keep it here.")
