"""The guarantee in the fields of the OpenDP deployment registry."""

import re

import yaml

from fedpriv.report.release import statements
from fedpriv.report.release.page import title
from fedpriv.report.toolkit.numbers import rounded_up
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import ReleaseFacts


def entry(facts: ReleaseFacts, about: About) -> str:
    name, privacy, unstated = title(facts, about), facts.privacy, "Not stated"
    features = ", ".join(each.name for each in facts.schema.features)
    versions = ", ".join(f"{package} {each}" for package, each in facts.versions.items())
    deployment = {
        "basic": {
            "name": name,
            "data_curators": [about.controller or unstated],
            "description": f"A model that predicts {statements.predicts(facts)}. It is "
            f"{statements.MODELS[facts.kind]}.",
            "intended_use": about.purpose or unstated,
            "data_product_type": "Machine learning model",
            "data_product_region": about.area or unstated,
            "publication_date": str(about.signed_off_on or facts.trained_on),
            "data_product_sector": about.sector or unstated,
        },
        "dp_variant": {
            "variant_name": "Approximate DP",
            "data_domain": f"{statements.trained_on(facts)} Features: {features}.",
            "unprotected_quantities": statements.outside(facts),
        },
        "privacy_loss": {
            "privacy_unit": statements.unit(facts),
            "privacy_parameters": {
                "epsilon": rounded_up(privacy.epsilon or 0, 4),
                "delta": privacy.delta,
            },
        },
        "deployment_model": {
            "model_name": "Federated",
            "actors": f"The guarantee holds against: {statements.against(facts)}",
            "release_type": "One release",
            "data_source_type": "Static",
            "access_type": "Non-interactive",
        },
        "accounting": {
            "post_processing": "Calibration, the threshold, the scores and the features' effects "
            "are computed from the noisy model and noisy counts.",
            "composition": f"{statements.composition(facts)} {statements.all_spent(facts)}",
        },
        "implementation": {
            "preprocessing_and_hyperparameter_tuning": "Values are clipped and encoded by a "
            f"schema. ε covers: {statements.covered(facts)} Defaults follow from public sizes.",
            "mechanisms": f"{statements.mechanisms(facts)} {statements.arithmetic(facts)}",
            "justification": f"See the page of this release. Versions: {versions}.",
        },
        "administrative": {"registry_authors": [about.signed_off_by or unstated]},
    }
    slug = "-".join(re.findall("[a-z0-9]+", name.lower())) or "model"
    content = {"url_slug": slug, "status": "Draft", "tier": 3, "deployment": deployment}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100)
