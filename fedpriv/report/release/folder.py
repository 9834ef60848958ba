"""A release's three files, and its guarantee in the fields of the OpenDP deployment registry."""

import contextlib
import importlib.metadata
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from fedpriv.core import files
from fedpriv.core.errors import require_new
from fedpriv.models.export import onnx_bytes
from fedpriv.report.release import statements
from fedpriv.report.release.page import release_page
from fedpriv.report.release.statements import Claims
from fedpriv.report.toolkit import page, style
from fedpriv.report.toolkit.numbers import rounded_up
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import Guaranteed, ReleaseFacts

MODEL, PAGE, GUARANTEE = "model.onnx", "index.html", "guarantee.yaml"
_USUAL_CURATOR = "Government"


def write_release(out: Path, facts: ReleaseFacts, about: About) -> None:
    claims = statements.claims_of(facts)
    with written_whole(out) as folder, style.styled():
        files.write_atomically(folder / MODEL, onnx_bytes(**facts.model))
        files.write_atomically(folder / GUARANTEE, entry(facts, claims, about).encode())
        files.write_atomically(folder / PAGE, page.standalone(release_page(facts, claims, about)))


@contextlib.contextmanager
def written_whole(out: Path) -> Iterator[Path]:
    """Yield a folder to fill. It gets the name `out` only once it is complete."""
    partial = out.with_name(f".release-{secrets.token_hex(4)}.partial")
    files.make_folder(partial)
    try:
        yield partial
        require_new(out)
        partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def entry(facts: Guaranteed, claims: Claims, about: About) -> str:
    name, privacy, unstated = about.name or claims.title, facts.privacy, "Not stated"
    versions = ", ".join(f"{package} {each}" for package, each in _versions(facts).items())
    curator = about.controller or unstated
    published = about.signed_off_on.isoformat()[:10] if about.signed_off_on else claims.day
    curator_type = about.controller_type or _USUAL_CURATOR
    deployment: dict[str, dict[str, Any]] = {
        "basic": {
            "name": name,
            "data_curators": [{"data_curator_name": curator, "data_curator_type": curator_type}],
            "description": claims.description,
            "intended_use": about.purpose or unstated,
            "data_product_type": claims.product_type,
            "data_product_region": about.area or unstated,
            "publication_date": published,
            **({"data_product_sector": about.sector} if about.sector else {}),
        },
        "dp_variant": {
            "variant_name": "Approximate DP",
            "data_domain": claims.data,
            "unprotected_quantities": claims.outside,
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
            f"schema. ε covers: {claims.covered} Defaults follow from public sizes.",
            "mechanisms": f"{claims.mechanisms} {statements.arithmetic(facts)}",
            "composition": f"{claims.composition} {claims.all_spent}",
            "post_processing": claims.post_processing,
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


def _versions(facts: Guaranteed) -> dict[str, str]:
    """A run that did not record OpenDP's version gets that of the machine that releases it."""
    at_release = f"{importlib.metadata.version('opendp')} (at the release)"
    return facts.versions | {"opendp": facts.versions.get("opendp", at_release)}
