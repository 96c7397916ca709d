"""Tests that run on the driver's host of ci/cluster."""

import contextlib

import pytest

from testbed.cluster import Cluster
from tests.support.sessions import session

SETTINGS = {"spark.flintml.progress": "off"}


@pytest.fixture(scope="session")
def hosts():
    return Cluster.current()


@pytest.fixture(scope="module")
def spark(request):
    """It ends with its module, so that others can start applications of their own."""
    with session(SETTINGS, request.config.getoption("--connect")) as spark:
        yield spark


@pytest.fixture
def application():
    """Start a classic application, with settings whose names lack "spark."."""
    with contextlib.ExitStack() as stack:

        def start(settings=()):
            own = {f"spark.{key}": value for key, value in dict(settings).items()}
            return stack.enter_context(session(SETTINGS | own))

        yield start
