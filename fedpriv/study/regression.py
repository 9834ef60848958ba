"""A study's questions for regressions. One that public sizes show to be hopeless is refused."""

import math
from dataclasses import dataclass

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.jobs.regression import outlook
from fedpriv.jobs.regression.fit import LINEAR_IN_A_SHARE, Fit
from fedpriv.jobs.regression.job import Regression
from fedpriv.jobs.regression.plan import RegressionPlan
from fedpriv.jobs.regression.question import RegressionQuestion
from fedpriv.jobs.respondents import Respondents
from fedpriv.study import questions
from fedpriv.study.folder import StudyFolder

REGRESSION = questions.Kind[RegressionQuestion, Fit](
    name="regression",
    file="regression.json",
    job=Regression,
    read_question=RegressionQuestion.from_dict,
    read_answer=Fit.from_dict,
    write_answer=Fit.to_dict,
)


@dataclass(frozen=True)
class Preview:
    """What a regression would give. Finding that out spends nothing."""

    terms: list[str]
    rows: float | None  # the study's, if that number is public
    mu: float  # less what sharing the noise loses
    rows_per_person: int
    affordable: bool
    is_linear_in_a_share: bool

    def widening(self, rows: float) -> float:
        """Return about how many times wider the noise makes an interval, with so many rows."""
        return outlook.widening(rows / self.rows_per_person, len(self.terms), self.mu)


def preview(study: StudyFolder, question: RegressionQuestion, epsilon: float | None) -> Preview:
    account, respondents = study.account(), questions.expected(study)
    if epsilon is None:
        raise questions.no_epsilon(account)
    mu = account.budget.mu_of(epsilon)
    planned = questions.mu_for_job(study, account, question, mu)
    plan = Regression(question, study.schema, respondents, planned).plan
    return Preview(
        outlook.usual_terms(plan.names),
        questions.public_rows(study),
        _of_the_sum(respondents, planned),
        study.schema.rows_per_person,
        account.affords(mu),
        plan.is_linear_in_a_share,
    )


def term_names(study: StudyFolder, question: RegressionQuestion) -> list[str] | None:
    """Return the names that the coefficients may have, unless the regions' are still unknown."""
    respondents = questions.expected(study)
    if question.by_region and not respondents.shown:
        return None
    return RegressionPlan(question, study.schema, respondents).names


def ask_regression(study: StudyFolder, question: RegressionQuestion, epsilon: float | None) -> Fit:
    """Return the fit. One that is stored, and at least as precise, costs nothing."""

    def refuse_if_hopeless(respondents: Respondents, mu: float) -> None:
        rows, of_the_sum = questions.public_rows(study), _of_the_sum(respondents, mu)
        plan = RegressionPlan(question, study.schema, respondents)
        terms = len(outlook.usual_terms(plan.names))
        if rows is None or math.isfinite(outlook.widening(rows, terms, of_the_sum)):
            if plan.is_linear_in_a_share:
                notify(LINEAR_IN_A_SHARE)
            return
        needed = study.account().budget.epsilon_of(outlook.useful_mu(rows, terms) * mu / of_the_sum)
        raise FedprivError(
            f"With about {rows:,.0f} rows, the noise at this ε would drown all {terms} terms.",
            f"Nothing was spent on it. Use fewer terms, or an ε of about {needed:.2g} or more.",
        )

    return questions.ask(study, REGRESSION, question, epsilon, refuse_if_hopeless)


def _of_the_sum(respondents: Respondents, mu: float) -> float:
    return 1 / respondents.stddev(mu, 1, len(respondents.asked))
