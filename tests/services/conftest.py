import pytest

from sparkctl.agent.services import make_service
from sparkctl.agent.settings import Launch, ProcessSettings
from tests.support import standin


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return standin.install(tmp_path_factory.mktemp("venv"))


@pytest.fixture
def port():
    return standin.free_port()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def process_service(install, port, folder):
    """Makes services that share one state folder, and stops what they leave running."""

    def make(command=None, *, listens=True, **settings):
        settings = ProcessSettings(
            kind="process", command=command or install.command(port), **settings
        )
        launch = Launch(
            vllm_python=str(install.python),
            url=f"http://127.0.0.1:{port}",
            service=settings,
            listens=listens,
        )
        return make_service(launch, folder)

    yield make
    make(stop_timeout=0).stop()
