"""The one page of a model's release, and the parts that a study's page shares with it."""

from dataclasses import replace

from fedpriv.datasets.schema import Category, Feature
from fedpriv.models.explanation.labels import reading_order
from fedpriv.report import wording
from fedpriv.report.effects.regions import section as regions_section
from fedpriv.report.effects.section import section as effects_section
from fedpriv.report.release import statements
from fedpriv.report.release.statements import Claims
from fedpriv.report.run import figures, usefulness
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Card, Page, Section, Verdict
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import Guaranteed, ReleaseFacts

_UNSTATED = "Not stated."
_MOST_LISTED = 12
_WEAK = 0.25
_RISKS = (
    (1e-6, "Singling out", "Describes one {unit} of the data, and no other"),
    (1e-4, "Singling out", "Does the same, and has a clue to that {unit} already"),
    (0.01, "Membership", "Names a {unit} as being in the data"),
    (0.1, "Inference", "Guesses a hidden value that is hard to guess"),
    (0.5, "Inference", "Guesses a hidden yes or no"),
    (1e-3, "Reconstruction", "Rebuilds a whole record"),
)


def release_page(facts: ReleaseFacts, claims: Claims, about: About) -> Page:
    """Return the page. Call this within `style.styled`."""
    made = [
        ("Trained on", statements.trained_on(facts)),
        ("The model", f"model.onnx: {statements.MODELS[facts.kind]}."),
    ]
    purpose = [("Predicts", f"{statements.predicts(facts)}."), *publishers_facts(about, made)]
    sections = [
        Section("What it is for", facts=purpose),
        how_well(facts),
        effects_section(facts.explanation),
        regions_section(facts.explanation),
        *guarantee_sections(facts, claims),
        Section("What it predicts from", tables=[inputs_table(facts)]),
    ]
    used = numbers.several(len(facts.schema.features), "feature")
    predicts = Card(
        "What it predicts",
        facts.schema.target.column,
        f"It uses {used}: the columns of the data that are listed at the end."
        + " It also uses the region, where that is given." * bool(facts.explanation.regions),
    )
    found = verdict(facts, about, [predicts, achieves_card(facts), guarantee_card(facts)])
    subtitle = f"Trained under differential privacy on {facts.trained_on}."
    return Page(
        about.name or claims.title, subtitle, found, sections, footer=footer(facts, "model")
    )


def publishers_facts(about: About, made: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return what the publisher says of a release, around the facts of how it was `made`."""
    return [
        ("Purpose", about.purpose or _UNSTATED),
        ("Whose records", about.population or _UNSTATED),
        *made,
        ("Controller", about.controller or _UNSTATED),
        *[("Contact", about.contact or "")] * bool(about.contact),
        ("Signed off by", about.sign_off or _UNSTATED),
    ]


def guarantee_sections(facts: Guaranteed, claims: Claims) -> list[Section]:
    privacy = facts.privacy
    guarantee = [
        ("ε and δ", f"ε = {numbers.epsilon(privacy.epsilon)} at δ = "
         f"{numbers.delta(privacy.delta)}. This release would have been about as likely "
         f"without any one {_unit(facts)}. ε limits how much the two chances differ, and δ (delta) "
         "is a small chance that the limit slips."),
        ("Unit", statements.unit(facts)),
        ("Holds against", statements.against(facts)),
        ("Covered", claims.covered),
        ("Not covered", claims.outside),
        ("All that was spent", claims.all_spent),
    ]  # fmt: skip
    return [
        Section("The guarantee", facts=guarantee, tables=[_risks(facts)]),
        Section("Hazards", tables=[_hazards(facts, claims)]),
    ]


def footer(facts: Guaranteed, noun: str) -> str:
    return (
        f"Written by fedpriv {facts.versions['fedpriv']}. This page states facts about one {noun}. "
        f"It does not claim that any law is complied with, or that the {noun} is anonymous in law."
    )


def achieves_card(facts: ReleaseFacts) -> Card:
    if facts.utility and facts.utility.score is not None:
        return usefulness.score_card(facts.utility)
    return Card(wording.ACHIEVES, "Not measured", "Too few records were kept back to test it.")


def guarantee_card(facts: Guaranteed) -> Card:
    ending = wording.if_aggregation_fails(facts.privacy) * facts.deployed
    return wording.guarantee_card(facts.privacy, ending)


def verdict(facts: Guaranteed, about: About | None, cards: list[Card]) -> Verdict:
    privacy, limit = facts.privacy, facts.success[0.01]
    weak = limit > _WEAK or (privacy.epsilon or 0) > wording.LARGE_EPSILON
    most = wording.at_most(limit, privacy)
    headline = f"No attack on this release can pick out {most} in the data."
    remarks = [wording.PICKING_OUT, *wording.warnings(privacy)]
    remarks += ["That is a weak guarantee."] * weak
    if about and about.lacking:
        remarks.append(f"This is a draft: it lacks {numbers.listing(about.lacking)}.")
    return Verdict("warning" if len(remarks) > 1 else "bounded", headline, remarks, cards, ())


def how_well(facts: ReleaseFacts) -> Section:
    if (utility := facts.utility) is None:
        return Section("")
    scores = usefulness.scores_table(utility)
    groups = replace(
        usefulness.groups_table(utility),
        note="The small figures are 95% ranges, for the noise and the sample together. Groups too "
        "small to stand out from the noise are left out.",
    )
    return Section(
        "How well it predicts",
        wording.cases(facts.schema, with_errors=bool(groups.rows)),
        tables=[table for table in (scores, groups) if table.rows],
        charts=figures.by_group(utility),
        notes=usefulness.harms(utility),
    )


def _one_in(fraction: float) -> str:
    """Return a risk as "3 in 100" or "1 in 2,500", rounded towards the larger risk."""
    if fraction >= 0.01:
        return f"{numbers.in_hundred_limit(fraction)} in 100"
    odds = int(1 / fraction + 1e-6)
    return f"1 in {numbers.count(round(odds - odds % 10 ** (len(str(odds)) - 2)))}"


def _unit(facts: Guaranteed) -> str:
    return "person" if facts.schema.person else "record"


def _risks(facts: Guaranteed) -> ReportTable:
    columns = (
        TableColumn("risk", "Risk"),
        TableColumn("attacker", "An attacker who…"),
        TableColumn("without", "…would succeed anyway", _one_in),
        TableColumn("with", "…succeeds at most", _one_in),
    )
    unit = _unit(facts)
    rows = [
        [kind, what.format(unit=unit), chance, facts.success[chance]]
        for chance, kind, what in _RISKS
    ]
    note = (
        f"“Anyway” is an example of the chance if that {unit} were not in the data. The last "
        "column is proven from the noise that was added, for every attack, known or not. Method: "
        "Kulynych et al., “Unifying Re-Identification, Attribute Inference, and Data "
        "Reconstruction Risks in Differential Privacy”."
    )
    return ReportTable("risks", f"What that means for one {unit}", columns, rows, note)


def _hazards(facts: Guaranteed, claims: Claims) -> ReportTable:
    columns = [TableColumn(key, key) for key in ("Hazard", "Needs attention", "In this release")]
    hazards = statements.hazards(facts, claims)
    rows = [[name, "yes" if open_ else "", why] for name, open_, why in hazards]
    note = "NIST has not reviewed these answers."
    name = "NIST SP 800-226, “Guidelines for Evaluating Differential Privacy Guarantees”"
    return ReportTable("hazards", name, columns, rows, note)


def inputs_table(facts: ReleaseFacts) -> ReportTable:
    columns = [TableColumn(key, key) for key in ("Feature", "Kind", "Values")]
    rows = [[each.name, each.kind, _values(each)] for each in facts.schema.features]
    if regions := facts.explanation.regions:
        named = Category(name=regions.column, categories=regions.names)
        rows.append([regions.column, "region, optional", _values(named)])
    note = "A number beyond its range counts as the nearer end. The ONNX file lists every value."
    return ReportTable("inputs", "The model's inputs", columns, rows, note)


def _values(feature: Feature) -> str:
    if isinstance(feature, Category):
        labels = [feature.categories[at] for at in reading_order(feature.categories)]
        more = len(labels) - _MOST_LISTED
        return "; ".join([*labels[:_MOST_LISTED], *[f"and {more} more"] * (more > 0)])
    style = ",.10g" * (feature.kind == "number")
    return f"{feature.min:{style}} to {feature.max:{style}}"
