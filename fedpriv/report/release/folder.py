"""A release's three files, and its guarantee in the fields of the OpenDP deployment registry."""

import importlib.metadata
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from fedpriv.core import files
from fedpriv.models.export import onnx_bytes
from fedpriv.report.release import statements
from fedpriv.report.release.page import release_page, title
from fedpriv.report.toolkit import page, style
from fedpriv.report.toolkit.numbers import rounded_up
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import ReleaseFacts

MODEL, PAGE, GUARANTEE = "model.onnx", "index.html", "guarantee.yaml"
_USUAL_CURATOR = "Government"


def write_release(out: Path, facts: ReleaseFacts, about: About) -> None:
    contents = {MODEL: onnx_bytes(**facts.model), GUARANTEE: entry(facts, about).encode()}
    with style.styled():
        contents[PAGE] = page.standalone(release_page(facts, about))
    files.make_folder(out.parent)
    out.mkdir()  # fails if it has appeared meanwhile
    try:
        for name, content in contents.items():
            files.write_atomically(out / name, content)
    except BaseException:
        shutil.rmtree(out)
        raise


def entry(facts: ReleaseFacts, about: About) -> str:
    name, privacy, unstated = title(facts, about), facts.privacy, "Not stated"
    features = ", ".join(each.name for each in facts.schema.features)
    versions = ", ".join(f"{package} {each}" for package, each in _versions(facts).items())
    curator, published = about.controller or unstated, str(about.signed_off_on or facts.trained_on)
    curator_type = about.controller_type or _USUAL_CURATOR
    deployment: dict[str, dict[str, Any]] = {
        "basic": {
            "name": name,
            "data_curators": [{"data_curator_name": curator, "data_curator_type": curator_type}],
            "description": f"A model that predicts {statements.predicts(facts)}. It is "
            f"{statements.MODELS[facts.kind]}.",
            "intended_use": about.purpose or unstated,
            "data_product_type": "Machine learning model",
            "data_product_region": about.area or unstated,
            "publication_date": published,
            **({"data_product_sector": about.sector} if about.sector else {}),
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
            "model_name": "Federated" if facts.deployed else "Central",
            "actors": f"The guarantee holds against: {statements.against(facts)}",
            "release_type": "One release",
            "data_source_type": "Static",
            "access_type": "Non-interactive",
        },
        "implementation": {
            "preprocessing_and_hyperparameter_tuning": "Values are clipped and encoded by a "
            f"schema. ε covers: {statements.covered(facts)} Defaults follow from public sizes.",
            "mechanisms": f"{statements.mechanisms(facts)} {statements.arithmetic(facts)}",
            "composition": f"{statements.COMPOSITION} {statements.all_spent(facts)}",
            "post_processing": "Calibration, the threshold, the scores and the features' effects "
            "are computed from the noisy model and noisy counts.",
            "justification": f"See the page of this release. Versions: {versions}.",
        },
        "administrative": {
            "status": "Draft",
            "registry_authors": [about.signed_off_by or unstated],
            "tier": 3,
        },
    }
    if not about.controller_type:
        deployment["implementation"]["additional_information"] = (
            f"The curator's type was not stated. The registry needs one, so {_USUAL_CURATOR} "
            "stands in for it."
        )
    content = {"url_slug": _slug(name, curator, published[:4]), "deployment": deployment}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100)


def _slug(*parts: str) -> str:
    """The registry works it out again from the name, the curator and the year, and compares."""
    return "-".join(re.sub(r"\W+|_", "-", part.lower()) for part in parts)


def _versions(facts: ReleaseFacts) -> dict[str, str]:
    """A run that did not record OpenDP's version gets that of the machine that releases it."""
    at_release = f"{importlib.metadata.version('opendp')} (at the release)"
    return facts.versions | {"opendp": facts.versions.get("opendp", at_release)}
