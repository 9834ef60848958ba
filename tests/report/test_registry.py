"""guarantee.yaml against the rules of the OpenDP deployment registry."""

import datetime
import importlib.metadata
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from fedpriv.core.errors import FedprivError
from fedpriv.report.release.folder import entry as written
from fedpriv.report.release.statements import claims_of
from fedpriv.runs.release import about

SECTORS = {"Technology", "Healthcare", "Education", "Government", "Energy", "Finance"}
# What the registry takes at each key: a type, one of a set, or a list of one or more. A key that
# ends in ? may be left out, and no other key may appear.
RULES = {
    "url_slug": str,
    "deployment": {
        "basic": {
            **dict.fromkeys(("name", "description", "intended_use", "data_product_region"), str),
            "data_curators": [
                {
                    "data_curator_name": str,
                    "data_curator_type": {"Government", "Industry", "Nonprofit"},
                }
            ],
            "data_product_type": {"Machine learning model", "Summary statistics", "Dataset"},
            "data_product_sector?": SECTORS,
            "publication_date": str,
        },
        "dp_variant?": {
            "variant_name?": {"Pure DP", "Approximate DP"},
            **dict.fromkeys(("data_domain?", "unprotected_quantities?"), str),
        },
        "privacy_loss?": {
            "privacy_unit?": str,
            "privacy_parameters?": dict.fromkeys(("epsilon?", "delta?"), float),
        },
        "deployment_model?": {
            "model_name?": {"Local", "Central", "Shuffle", "Federated"},
            "actors?": str,
            "release_type?": {"One release", "Many releases"},
            "data_source_type?": {"Static", "Dynamic"},
            "access_type?": {"Interactive", "Non-interactive"},
        },
        "implementation?": {
            "preprocessing_and_hyperparameter_tuning?": str,
            **dict.fromkeys(("mechanisms?", "composition?", "post_processing?"), str),
            **dict.fromkeys(("justification?", "additional_information?"), str),
        },
        "administrative": {"status": {"Draft"}, "registry_authors": [str], "tier": {1, 2, 3}},
    },
}
FULL = """\
name: Who leaves, and why?
controller: Ministère du Travail
controller_type: nonprofit
sector: healthcare
signed_off_by: The board
signed_off_on: 2030-01-31
"""


def require(value, rule):
    if isinstance(rule, dict):
        allowed = {key.removesuffix("?"): inner for key, inner in rule.items()}
        assert {key for key in rule if not key.endswith("?")} <= set(value) <= set(allowed)
        for key, inner in value.items():
            require(inner, allowed[key])
    elif isinstance(rule, list):
        assert isinstance(value, list) and value
        for each in value:
            require(each, rule[0])
    else:
        assert value in rule if isinstance(rule, set) else isinstance(value, rule)


def entry(facts, said):
    return written(facts, claims_of(facts), said)


def read(text):
    Path("about.yaml").write_text(text)
    return about.read(Path("about.yaml"))


@pytest.mark.parametrize("text", ["", FULL, None], ids=["empty", "full", "the template"])
def test_an_entry_keeps_the_registrys_rules(releasable, text):
    about.write_template(Path("template.yaml"))
    said = read(Path("template.yaml").read_text() if text is None else text)
    found = yaml.safe_load(entry(releasable[1], said))
    require(found, RULES)
    datetime.date.fromisoformat(found["deployment"]["basic"]["publication_date"])


def test_the_slug_is_the_name_the_curator_and_the_year(releasable):
    found = yaml.safe_load(entry(releasable[1], read(FULL)))
    assert found["url_slug"] == "who-leaves-and-why--ministère-du-travail-2030"
    assert found["deployment"]["basic"]["data_product_sector"] == "Healthcare"


@pytest.mark.parametrize(("deployed", "name"), [(False, "Central"), (True, "Federated")])
def test_only_regions_that_keep_their_records_are_federated(releasable, deployed, name):
    found = yaml.safe_load(entry(replace(releasable[1], deployed=deployed), about.About()))
    assert found["deployment"]["deployment_model"]["model_name"] == name
    version = importlib.metadata.version("opendp")
    assert f"opendp {version}" in found["deployment"]["implementation"]["justification"]


@pytest.mark.parametrize("text", ["2030", "20300131", "2030-01-31 25:00"])
def test_a_number_is_no_date_of_a_sign_off(text):
    with pytest.raises(FedprivError, match="signed_off_on cannot be read"):
        read(f"signed_off_on: {text}")


def test_an_unknown_sector_is_refused_with_those_that_are_allowed():
    with pytest.raises(FedprivError, match="Labour") as refusal:
        read("sector: Labour")
    assert all(sector in refusal.value.fix for sector in SECTORS)
