import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, SMALL, unpack_stored

LINKED = ("attacks", "conf", "datasets", "strategies")


def checkout():
    for name in ("fedpriv", *LINKED):
        ignored = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(REPOSITORY / name, Path("source", name), symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, "source")
    return Path("source")


def build(source, **environment):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", source]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def install(*what):
    """Into the folder `site`. Afterwards the source is gone, so nothing can be read from it."""
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target=site"]
    subprocess.run([*pip, *what], check=True, capture_output=True)
    shutil.rmtree("source")


def install_from_a_wheel():
    assert build(checkout()).returncode == 0
    install(*Path("dist").glob("*.whl"))


def install_from_a_git_url():
    source = checkout().resolve()
    shutil.copy(REPOSITORY / ".gitignore", source)
    git = ["git", "-C", source, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    install("--no-build-isolation", f"git+{source.as_uri()}")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("compiler", [True, False])
def test_the_wheel_is_whole_adds_one_name_and_runs_outside_the_checkout(compiler):
    source = checkout()
    expected = {
        Path(folder, name).relative_to(source).as_posix()
        for folder, _, names in os.walk(source / "fedpriv", followlinks=True)
        for name in names
    }
    wants_kernels = sysconfig.get_platform() == "linux-x86_64"
    if compiler and wants_kernels:
        expected.add("fedpriv/core/kernels/_avx2.abi3.so")
    assert build(source, **({} if compiler else {"CC": "false"})).returncode == 0
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall("site")
    # -S leaves out the checkout's editable install, which would supply whatever the wheel lacks.
    script = "import sys, fedpriv.cli.main as m; print(m.__file__); sys.exit(m.main())"
    done = subprocess.run(
        [sys.executable, "-S", "-c", script, "run", *SMALL],
        env={**os.environ, "PYTHONPATH": f"site:{sysconfig.get_path('platlib')}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "site/fedpriv/cli/main.py" in done.stdout
    assert done.stderr.count("install a C compiler") == (wants_kernels and not compiler)
    if compiler:
        fit_an_estimator_from_site()


def test_a_checkout_without_its_links_does_not_build():
    source = checkout()
    (source / "fedpriv" / "attacks").unlink()
    (source / "fedpriv" / "attacks").write_text("../attacks")
    done = build(source)
    assert done.returncode != 0 and "core.symlinks" in done.stdout + done.stderr


@pytest.mark.drill
def test_pip_installs_from_a_git_url_and_the_command_runs_outside_the_checkout():
    install_from_a_git_url()
    Path("own").mkdir()
    Path("own/study.yaml").write_text("mechanism: {epsilon: 1}\nout: eps${mechanism.epsilon}\n")
    command = [sys.executable, "-S", "site/bin/fedpriv", "run", "-cd", "own", "-cn", "study"]
    done = subprocess.run(
        [*command, *SMALL[:-1], "attacks=[loss]"],
        env={**os.environ, "PYTHONPATH": f"site:{sysconfig.get_path('platlib')}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert Path("eps1.0/report.html").exists()
    fit_an_estimator_from_site()


def fit_an_estimator_from_site():
    script = (
        "import fedpriv, numpy\n"
        "x = numpy.random.default_rng(0).normal(size=(600, 2))\n"
        "model = fedpriv.FederatedClassifier(epsilon=8, random_state=0).fit(x, x[:, 0] > 0)\n"
        "assert 'site/fedpriv' in fedpriv.__file__ and model.score(x, x[:, 0] > 0) > 0.9"
    )
    path = {"PYTHONPATH": f"site:{sysconfig.get_path('platlib')}"}
    subprocess.run([sys.executable, "-S", "-c", script], env=os.environ | path, check=True)


@pytest.mark.drill
def test_a_node_and_a_prediction_need_neither_ray_nor_the_extras():
    unpack_stored("format-1")
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['ray', 'onnx', 'optuna', 'submitit']))\n"
        "import fedpriv.deploy.node.supernode, fedpriv.cli.deploy.region, flwr.supernode.cli\n"
        "from fedpriv.cli.main import main\n"
        "assert main(['predict', 'run', 'staff.csv']) == 0\n"
        f"assert main(['run', *{SMALL}, 'engine=ray']) == 1"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "Ray is not installed" in done.stderr, done.stderr
