"""A pytest plugin under which the operating system's noise is the same in every run of a test.

The product still takes its secure path, and no two draws are alike. Only their source is a
generator keyed by the test's name, so that no test fails by chance. A test of the source itself is
marked `os_noise`, and must leave room for all but one draw in 10,000. So must a test that reads
what another process drew.
"""

import contextlib
import os
import random
import secrets

import numpy as np
import pytest

_token_bytes, _randbits = secrets.token_bytes, secrets.randbits


def pytest_addoption(parser):
    parser.addoption("--noise", default="0", help="other draws of the tests' noise, by any name")


@contextlib.contextmanager
def _replayed(label):
    # Not in forked processes, which would all go on with the same draws.
    generator, process = random.Random(label), os.getpid()

    def token_bytes(size=32):
        return generator.randbytes(size) if os.getpid() == process else _token_bytes(size)

    def randbits(size):
        return generator.getrandbits(size) if os.getpid() == process else _randbits(size)

    def make_gaussian(domain, metric, scale):  # OpenDP's sampler takes no seed
        normal = np.random.default_rng(randbits(128)).normal
        return lambda counts: np.rint(normal(counts, scale))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(secrets, "token_bytes", token_bytes)
        patch.setattr(secrets, "randbits", randbits)
        patch.setattr("opendp.measurements.make_gaussian", make_gaussian)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.get_closest_marker("os_noise"):
        return (yield)
    with _replayed(f"{item.config.option.noise} {item.nodeid}"):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    """A fixture that tests share draws the same, whichever of them is the first to ask for it."""
    if fixturedef.scope == "function":
        return (yield)
    with _replayed(f"{request.config.option.noise} {fixturedef.argname} {request.param_index}"):
        return (yield)
