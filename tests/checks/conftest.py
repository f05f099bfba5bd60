import pytest

from sparkctl.checks import ChecksConfig, measure_baseline
from tests.checks.bench import PATIENT, StandinServer


@pytest.fixture
def server(tmp_path):
    server = StandinServer(tmp_path)
    yield server
    server.service.stop()


@pytest.fixture(scope="session")
def stock_baseline(tmp_path_factory):
    """Of a sound stand-in with no flags."""
    server = StandinServer(tmp_path_factory.mktemp("stock")).serve()
    try:
        return measure_baseline(server, ChecksConfig(performance=PATIENT))
    finally:
        server.service.stop()
