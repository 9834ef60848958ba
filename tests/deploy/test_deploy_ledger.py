"""The ledger never shows less than was released, whatever happens to its process or its file."""

import contextlib
import itertools
import os
import resource
import shutil
import signal
import sqlite3
import sys

import pytest
from dp_accounting import get_sigma_gaussian

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.budget import best_order, cost, total_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.spends import Purpose, budget_after
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.store import ledger as module
from fedpriv.store import ledger_file, seals
from fedpriv.store.ledger import Ledger, OverBudget
from fedpriv.store.ledger_file import LedgerError

POLICY = Policy(epsilon=1.0)
ORDER = best_order(1.0, 1e-5)
PURPOSE = Purpose(run="run", round=1, release=GaussianNoise(noise_multiplier=20.0), rows="rows")
AFFORDABLE = int((20.0 / get_sigma_gaussian(0.991, 1e-5)) ** 2)


@pytest.fixture
def ledger(tmp_path):
    made = Ledger(tmp_path / "ledger.sqlite")
    made.create()
    return made


def spend(ledger, request, policy=POLICY, purpose=PURPOSE):
    return ledger.spend(policy, purpose, str(request).encode(), lambda: os.urandom(16))


def in_child(work):
    """Start `work` in a forked process, whose exit code is 0 if it returns."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        work()
        code = 0
    finally:
        os._exit(code)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def sql(ledger, statement):
    with contextlib.closing(sqlite3.connect(ledger.path)) as database:
        database.executescript(statement)


def test_spends_add_up_until_the_next_would_pass_the_budget(ledger):
    for request in range(AFFORDABLE):
        spend(Ledger(ledger.path), request)
    with pytest.raises(OverBudget, match="is left"):
        spend(ledger, "one more")
    assert len(ledger.spends()) == AFFORDABLE > 10


def test_the_spend_is_on_disk_before_anything_is_computed(ledger):
    def fail():
        assert len(Ledger(ledger.path).spends()) == 1
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ledger.spend(POLICY, PURPOSE, b"0", fail)
    spend(ledger, 0)
    assert len(ledger.spends()) == 2


def test_a_repeat_gets_the_stored_reply_or_pays_again(ledger):
    first = spend(ledger, 0)
    assert spend(ledger, 0) == first
    assert len(ledger.spends()) == 1
    assert spend(ledger, 0, purpose=PURPOSE.replace(round=2)) != first
    sql(ledger, "UPDATE replies SET reply = x'00'")
    assert spend(ledger, 0) not in (first, b"\0")
    assert len(ledger.spends()) == 3


def test_old_replies_are_forgotten_and_then_charged_again(ledger):
    replies = [spend(ledger, request) for request in range(10)]
    assert spend(ledger, 9) == replies[9]
    assert spend(ledger, 0) != replies[0]
    assert len(ledger.spends()) == 11


def test_a_refusal_names_the_noise_that_would_fit(ledger):
    spend(ledger, 0)
    with pytest.raises(OverBudget, match="would fit with noise_multiplier=") as refused:
        spend(ledger, 1, purpose=PURPOSE.replace(release=GaussianNoise(noise_multiplier=1.0)))
    noise = float(str(refused.value).rpartition("=")[2].rstrip(")"))
    spend(ledger, 1, purpose=PURPOSE.replace(release=GaussianNoise(noise_multiplier=noise)))
    assert budget_after(ledger.spends(), POLICY).share_left < 0.03


def test_the_first_spend_fixes_the_order(ledger):
    generous = Policy(epsilon=8.0)
    assert budget_after([], generous).order != ORDER
    spend(ledger, 0)
    spend(ledger, 1, generous)
    assert [entry.order for entry in ledger.spends()] == [ORDER, ORDER]


@pytest.mark.parametrize(("mu", "divergence"), [(0.08, ORDER * 0.08**2 / 2), (None, 0.3)])
def test_a_draft_is_charged_once_as_what_it_is_with_its_delta_set_aside(ledger, mu, divergence):
    for _ in range(2):
        ledger.note_draft(POLICY, SchemaCost(epsilon=0.3, delta=5e-6, draft="a", mu=mu))
    budget = budget_after(ledger.spends(), POLICY)
    total = ORDER / 2 / get_sigma_gaussian(0.991, 5e-6) ** 2 if mu else total_at(ORDER, 1.0, 5e-6)
    assert budget.total - budget.spent == pytest.approx(total - divergence)


def test_a_release_without_noise_ends_every_later_budget(ledger):
    bare = PURPOSE.replace(release=GaussianNoise(noise_multiplier=0.0))
    with pytest.raises(OverBudget):
        spend(ledger, 0, Policy(epsilon=1e300), bare)
    spend(ledger, 0, Policy(epsilon="unlimited"), bare)
    with pytest.raises(OverBudget):
        spend(ledger, 1, Policy(epsilon=100.0))


def test_processes_cannot_overspend_together(ledger, tmp_path):
    def greedy(who):
        with contextlib.suppress(OverBudget), (tmp_path / "released").open("ab", 0) as released:
            for request in itertools.count():
                released.write(spend(ledger, (who, request)))

    children = [in_child(lambda who=who: greedy(who)) for who in range(4)]
    assert list(map(exit_code, children)) == [0] * 4
    assert (tmp_path / "released").stat().st_size == 16 * AFFORDABLE
    assert len(ledger.spends()) == AFFORDABLE


@pytest.mark.parametrize("everywhere", [False, pytest.param(True, marks=pytest.mark.drill)])
def test_a_kill_at_any_line_leaves_no_release_unpaid(tmp_path, everywhere):
    def killed_at(line, ledger, computed):
        lines = itertools.count()

        def trace(frame, event, _):
            if frame.f_code.co_filename not in (
                module.__file__,
                ledger_file.__file__,
                ledger_file.files.__file__,
                seals.__file__,
            ):
                return None
            if not everywhere and frame.f_code.co_name not in ("spend", "_commit", "write_seal"):
                return None
            if event == "line" and next(lines) == line:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace

        sys.settrace(trace)
        ledger.spend(POLICY, PURPOSE, b"0", lambda: computed.touch() or b"first")

    cost(PURPOSE.release, ORDER)
    outcomes = set()
    for line in itertools.count():
        ledger, computed = Ledger(tmp_path / f"{line}.sqlite"), tmp_path / f"{line}.computed"
        ledger.create()
        code = exit_code(in_child(lambda: killed_at(line, ledger, computed)))  # noqa: B023
        paid = len(ledger.spends())
        assert paid >= computed.exists()
        again = spend(ledger, 0)
        assert len(ledger.spends()) == (1 if again == b"first" else paid + 1)
        outcomes.add((paid, computed.exists(), again == b"first"))
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert outcomes == {(0, False, False), (1, False, False), (1, True, False), (1, True, True)}


DAMAGE = {
    "deleted": lambda ledger: ledger.path.unlink(),
    "emptied": lambda ledger: ledger.path.write_bytes(b""),
    "overwritten": lambda ledger: ledger.path.write_bytes(b"not a database" * 100),
    "cut short": lambda ledger: os.truncate(ledger.path, 5000),
    "cost lowered": lambda ledger: sql(ledger, "UPDATE spends SET cost = 0 WHERE number = 2"),
    "cost garbled": lambda ledger: sql(ledger, "UPDATE spends SET cost = x'ff'"),
    "middle removed": lambda ledger: sql(ledger, "DELETE FROM spends WHERE number = 2"),
    "newest removed": lambda ledger: sql(ledger, "DELETE FROM spends WHERE number = 3"),
    "all removed": lambda ledger: sql(ledger, "DELETE FROM spends"),
    "table dropped": lambda ledger: sql(ledger, "DROP TABLE spends"),
    "older copy": lambda ledger: shutil.copy(ledger.path.with_name("backup"), ledger.path),
    "seal deleted": lambda ledger: ledger.seal.unlink(),
    "newer format": lambda ledger: sql(ledger, "PRAGMA user_version = 4"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_stops_everything_and_never_resets(ledger, damage):
    spend(ledger, 0)
    shutil.copy(ledger.path, ledger.path.with_name("backup"))
    spend(ledger, 1), spend(ledger, 2)
    DAMAGE[damage](ledger)
    for attempt in (
        ledger.spends,
        ledger.create,
        lambda: spend(ledger, 2),
        lambda: spend(ledger, 3),
    ):
        with pytest.raises(LedgerError):
            attempt()


def test_nothing_is_computed_when_the_disk_takes_no_more(ledger):
    def spend_on_a_full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        with pytest.raises(LedgerError, match="Cannot write"):
            ledger.spend(POLICY, PURPOSE, b"1", lambda: os._exit(2))

    spend(ledger, 0)
    assert exit_code(in_child(spend_on_a_full_disk)) == 0
    spend(ledger, 1)
    assert len(ledger.spends()) == 2
