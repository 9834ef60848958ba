"""Each public name and method explains its parameters, and has an example that runs."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from flwr.serverapp.strategy import Strategy
from manual.pages import DOCS, blocks

import fedpriv
from fedpriv.report.regression.results import RegressionResults

PUBLIC = {name: getattr(fedpriv, name) for name in fedpriv.__all__}
PUBLIC["RegressionResults"] = RegressionResults
ONLY_RETURNED = ("Run", "NoFreeLunch", "RegressionResults")  # no user calls their constructors
HAS_THE_PARAMETERS_OF = {"FederatedRegressor": "FederatedClassifier"}
# Flower's hooks, which Flower documents, and the two by which the training job drives a strategy.
NOT_CALLED_BY_USERS = {*dir(Strategy), "begin", "after_round"}


def members(owner):
    """The public methods and properties that fedpriv's own code gives a class, by name."""
    hidden = NOT_CALLED_BY_USERS if issubclass(owner, Strategy) else ()
    ours = [base for base in owner.__mro__ if base.__module__.startswith("fedpriv.")]
    return {
        name: getattr(owner, name)
        for base in ours
        for name, member in vars(base).items()
        if isinstance(member, property | classmethod) or inspect.isfunction(member)
        if not name.startswith(("_", "set_")) and name not in hidden  # scikit-learn adds set_…
    }


def undocumented_parameters(function, docstring):
    parameters = inspect.signature(function).parameters.keys() - {"self"}
    return sorted(parameters - set(re.findall(r"^ +\**(\w+): \S", docstring, re.M)))


def example_in(docstring):
    return "".join(each.source for each in doctest.DocTestParser().get_examples(docstring))


def what_is_lacking(name, public):
    docstring, lacks = public.__doc__ or "", []
    if name not in ONLY_RETURNED:
        described = PUBLIC[HAS_THE_PARAMETERS_OF[name]] if name in HAS_THE_PARAMETERS_OF else public
        lacks += undocumented_parameters(public, described.__doc__ or "")
    if not example_in(docstring):
        lacks.append("an example")
    for key, member in members(public).items() if inspect.isclass(public) else ():
        if not member.__doc__:
            lacks.append(f"{key}: a docstring")
        elif not isinstance(member, property):
            lacks += [f"{key}: {each}" for each in undocumented_parameters(member, member.__doc__)]
            if f".{key}(" not in example_in(member.__doc__) + example_in(docstring):
                lacks.append(f"{key}: an example")
    return lacks


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_its_parameters_and_an_example(name):
    assert what_is_lacking(name, PUBLIC[name]) == []


def test_what_a_docstring_lacks_is_found():
    class Bare:
        """Args:
        size: Given.
        """

        __module__ = "fedpriv.bare"

        def __init__(self, size, colour): ...

        def silent(self): ...

        def grow(self, by):
            """Grow."""

    lacks = ["colour", "an example", "silent: a docstring", "grow: by", "grow: an example"]
    assert what_is_lacking("Bare", Bare) == lacks


@pytest.fixture(scope="module")
def prepared(staff, tmp_path_factory):
    """What the examples take for granted: the guides' table, a schema, a study and a run."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(staff, folder)
    (folder / "schema.yaml").write_text(*blocks(DOCS / "flower.md", "yaml"), encoding="utf-8")
    fedpriv.Study.create(folder / "study", staff, epsilon=3, region="region")
    small = {"mechanism.epsilon": 1, "train.rounds": 3, "trainer": "fused", "attacks": []}
    table = {"dataset": "table", "dataset.path": str(staff)}
    fedpriv.train(target="quit", region="region", out=folder / "runs/first", settings=small | table)
    return folder


def examples():
    for name, public in PUBLIC.items():
        yield pytest.param(public.__doc__, id=name)
        for key, member in members(public).items() if inspect.isclass(public) else ():
            if example_in(member.__doc__ or ""):
                yield pytest.param(member.__doc__, id=f"{name}.{key}")


@pytest.mark.drill
@pytest.mark.parametrize("docstring", list(examples()))
@pytest.mark.usefixtures("undrawn")
def test_the_example_runs(docstring, prepared):
    shutil.copytree(prepared, Path.cwd(), dirs_exist_ok=True)
    names = {"fedpriv": fedpriv, "pandas": pd}
    names |= {"study": fedpriv.Study("study"), "run": fedpriv.open_run("runs/first")}
    example = doctest.DocTestParser().get_doctest(docstring, names, "example", None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
