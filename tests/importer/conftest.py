import pytest

from sparkctl.errors import Refused
from sparkctl.importer.scripts.bubblewrap import find_bubblewrap
from tests.importer.bench import Bench
from tests.support.needs import need


@pytest.fixture
def bench(tmp_path, monkeypatch, capfdbinary):
    bench = Bench(tmp_path, monkeypatch, capfdbinary)
    monkeypatch.chdir(bench.project)
    return bench


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        find_bubblewrap()
    except Refused as error:
        need(False, error.message)
