import functools

import pytest

from cluster import Processes
from inference import models
from serving.server import Server


@pytest.fixture
def serve(processes):
    """Starts a server: `serve(folder, *options)`."""
    return functools.partial(Server, processes)


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    return models.export(tmp_path_factory.mktemp("clicks"), models.clicks)


@pytest.fixture(scope="module")
def server(tmp_path_factory, clicks):
    """One server of `clicks` for a module. It must outlive whatever the tests send it."""
    with Processes(tmp_path_factory.mktemp("server")) as processes:
        started = Server(processes, clicks, "--max-request-mb", 1)
        yield started
        started.stop()
