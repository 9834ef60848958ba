"""A study's budget, and its ledger of what each question has taken.

Every answer in a study is a Gaussian release, whose cost is one number, μ. Such releases compose by
adding μ², even if each is chosen after seeing the others: Smith and Thakurta, "Fully Adaptive
Composition for Gaussian Differential Privacy". So the ledger accepts a question while the sum stays
within the μ² of the whole budget. The δ that thresholds need is set aside beforehand.
"""

import contextlib
import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import (
    Frozen,
    NonNegative,
    Positive,
    ProperFraction,
    stored_when_set,
)

FILE, QUESTIONS, FORMAT = "ledger.json", "questions", 2
EntryKind = Literal["draft", "regions", "tables", "model", "regression", "synthesis", "check"]
_OF_FORMAT_1 = ("draft", "regions", "tables", "model")
_SMALLEST_EPSILON, LARGEST_EPSILON = 1e-4, 100.0
_ROUNDING, _WORTH_A_REFUND = 1 + 1e-9, 1.01


class Budget(Frozen):
    epsilon: Positive
    delta: ProperFraction
    delta_aside: NonNegative = 0.0  # for the thresholds of a draft and of the regions' names
    epsilon_aside: NonNegative = 0.0  # what a schema's draft took, if that was no Gaussian release

    @cached_property
    def mu(self) -> float:
        """The μ of all questions together."""
        return self.mu_of(self.epsilon - self.epsilon_aside)

    def mu_of(self, epsilon: float) -> float:
        """Return the μ of a question that has this ε by itself."""
        from fedpriv.privacy.selection import mu_of  # its accountant loads slowly

        if not (isinstance(epsilon, Real) and _SMALLEST_EPSILON <= epsilon < math.inf):
            raise FedprivError(
                f"A question's ε cannot be {epsilon!r}.", f"Give {_SMALLEST_EPSILON:g} or more."
            )
        return mu_of(epsilon, self.delta - self.delta_aside)

    def epsilon_of(self, mu: float) -> float:
        """Return the ε that a question of this μ has by itself."""
        from fedpriv.privacy.selection import epsilon_of

        return epsilon_of(mu, self.delta - self.delta_aside) if mu else 0.0


class Sharing(Frozen):
    """What a question's μ rests on, if the regions shared its noise."""

    colluders: int  # the fewest that one of its queries allowed for
    # What μ² would be larger by if each region's answers were seen alone. None: without bound.
    unmasked: NonNegative | None


class Entry(Frozen):
    """One question. Its number is its place in the ledger, from 1."""

    kind: EntryKind
    words: str  # what was asked, as a reader would say it
    key: str = ""  # equal for equal questions, whatever their ε
    asked: NonNegative = 0.0  # the μ that it was asked with
    planned: NonNegative  # the same, less what the regions' names and sizes took
    # The μ that it is charged: 0 until its first query is logged, and more than planned after an
    # attempt that was void.
    mu: NonNegative = 0.0
    sharing: Sharing | None = stored_when_set(None)
    run: str = stored_when_set("")  # the id of the one run that it pays for
    answered: bool = stored_when_set(False)  # from then on it pays for no further query
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class Account(Frozen):
    """The ledger's content at one moment."""

    format: int = 1  # the lowest that knows the kinds of its entries
    budget: Budget
    entries: tuple[Entry, ...] = ()

    @property
    def mu(self) -> float:
        return math.hypot(*(entry.mu for entry in self.entries))

    @property
    def spent(self) -> float:
        """The ε of all answers together."""
        total = self.budget.epsilon_aside + self.budget.epsilon_of(self.mu)
        return min(total, self.budget.epsilon) if self.affords(0) else total

    @property
    def colluders(self) -> int | None:
        """The most regions that may help the server, if any question's noise was shared."""
        return min((each.sharing.colluders for each in self.entries if each.sharing), default=None)

    @property
    def spent_without_aggregation(self) -> float | None:
        """The total ε if each region's answers were seen with only its own share of noise."""
        more = [each.sharing.unmasked for each in self.entries if each.sharing]
        if not more or None in more:
            return None
        mu = math.sqrt(self.mu**2 + sum(filter(None, more)))
        return self.budget.epsilon_aside + self.budget.epsilon_of(mu)

    @property
    def mu_left(self) -> float:
        left = self.budget.mu**2 - self.mu**2
        return math.sqrt(left) if left > (_ROUNDING - 1) * self.budget.mu**2 else 0.0

    @property
    def left(self) -> float:
        """The largest ε that one more question can have, rounded down to three digits."""
        epsilon = self.budget.epsilon_of(self.mu_left) * (1 + 1e-10)
        return float(Context(3, ROUND_FLOOR).create_decimal(epsilon))

    def epsilon_alone(self, entry: Entry) -> float:
        """Return the ε that a question has by itself. A draft's includes what was set aside."""
        aside = self.budget.epsilon_aside if entry.kind == "draft" else 0.0
        return self.budget.epsilon_of(entry.mu) + aside

    def affords(self, mu: float) -> bool:
        return self.mu**2 + mu**2 <= self.budget.mu**2 * _ROUNDING

    def more_like(self, mu: float) -> int:
        """Return how many more questions of this μ the budget pays for."""
        return math.floor((self.mu_left / mu) ** 2 * _ROUNDING)

    def require(self, mu: float) -> None:
        """Refuse a question that the rest of the budget cannot pay for."""
        if math.isinf(mu):
            raise FedprivError(
                "A study pays only for Gaussian noise on sums over all rows, and this is not that.",
                "Nothing was spent on it. Leave the settings of `mechanism` and `train` out.",
            )
        if self.affords(mu):
            return
        fix = f"Ask with ε = {self.left:g} or less." if self.left else "The budget is used up."
        spent = float(Context(3, ROUND_CEILING).create_decimal(self.spent * (1 - 1e-10)))
        raise FedprivError(
            f"This needs ε = {self.budget.epsilon_of(mu):.3g}, and the study has spent "
            f"{spent:g} of its {self.budget.epsilon:g}.",
            f"Nothing was spent on it. {fix}",
        )


@dataclass(frozen=True)
class StudyLedger:
    folder: Path  # the study's

    @staticmethod
    def above(run: Path) -> "StudyLedger | None":
        """Return the ledger of the study that has this folder among its questions, if one has."""
        questions = run.resolve().parent
        in_a_study = questions.name == QUESTIONS and (questions.parent / "study.json").exists()
        return StudyLedger(questions.parent) if in_a_study else None

    def folder_of(self, number: int) -> Path:
        return self.folder / QUESTIONS / str(number)

    def create(self, budget: Budget, entries: Sequence[Entry]) -> None:
        """Open the ledger with what was spent beforehand."""
        self._write(Account(budget=budget, entries=tuple(entries)))

    def read(self) -> Account:
        path = self.folder / FILE
        if not files.is_intact(content := files.read_versioned(path, FORMAT)):
            raise files.damaged(path)
        del content["sha256"]
        return Account.from_dict(content)

    def add(self, entry: Entry) -> int:
        """Note a question that the budget can pay for, and return its number.

        It takes the place of a last question that failed before its first query, at no cost.
        """
        with self._locked() as account:
            account.require(entry.planned)
            entries = list(account.entries)
            if entries and entries[-1].key and not entries[-1].mu:
                shutil.rmtree(self.folder_of(len(entries)), ignore_errors=True)
                entries.pop()
            self._write(account.replace(entries=[*entries, entry]))
        return len(entries) + 1

    def charge(self, run: Path, run_id: str, mu: float, sharing: Sharing | None = None) -> None:
        """Pay for all that a question has logged and is about to log, or raise.

        It is called before each query is sent. The first call pays for the whole plan.
        """
        with self._locked() as account:
            number, entry = self._entry_of(account, run, run_id)
            if entry.answered:
                raise FedprivError(
                    f"{run} has lost files since it was answered, and new noise would cost ε.",
                    "Put them back. Or delete that folder and ask again, which is charged again.",
                )
            paid = entry.replace(sharing=sharing)
            if (due := max(entry.planned, mu)) > entry.mu * _ROUNDING:
                account.require(math.sqrt(due**2 - entry.mu**2))
                paid = paid.replace(mu=due, run=run_id)
            if paid != entry:
                self._replace(account, number, paid)

    def close(self, run: Path, run_id: str) -> None:
        """Note that a question is answered, before the answer is shown.

        A simulated region repeats an answer from its files. Without them it would draw new noise.
        """
        with self._locked() as account:
            number, entry = self._entry_of(account, run, run_id)
            if not entry.answered:
                self._replace(account, number, entry.replace(answered=True))

    def refund(self, run: Path, run_id: str, mu: float) -> None:
        """Give back what a finished question was charged beyond the μ that it has logged.

        A job may end early in the light of its noisy answers. Only the rounds that it asked count.
        """
        with self._locked() as account:
            number, entry = self._entry_of(account, run, run_id)
            if 0 < mu * _WORTH_A_REFUND < entry.mu:
                self._replace(account, number, entry.replace(mu=mu))

    def _entry_of(self, account: Account, run: Path, run_id: str) -> tuple[int, Entry]:
        for number, entry in enumerate(account.entries, 1):
            if str(number) == run.resolve().name and entry.key and entry.run in ("", run_id):
                return number, entry
        raise FedprivError(
            f"{self.folder / FILE} has no entry for {run}.",
            "Put back the ledger that belongs to these questions.",
        )

    def _replace(self, account: Account, number: int, entry: Entry) -> None:
        entries = list(account.entries)
        entries[number - 1] = entry
        self._write(account.replace(entries=entries))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Account]:
        with files.locked(self.folder / ".ledger.lock", wait=True):
            yield self.read()

    def _write(self, account: Account) -> None:
        if any(entry.kind not in _OF_FORMAT_1 for entry in account.entries):
            account = account.replace(format=FORMAT)
        files.write_json(self.folder / FILE, files.with_checksum(account.to_dict()))
