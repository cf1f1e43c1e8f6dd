import os

import pytest
from hypothesis import settings

from replay_pytest.program import Program
from tests.support import machine
from tests.support.leftovers import Leftovers
from tests.support.project import Project
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def key_of_the_session(tmp_path_factory):
    """Writing a trace makes a key, which must not be the developer's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("REPLAY_KEY", raising=False)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))
        yield


@pytest.fixture(scope="session")
def docker_engine():
    """In CI, an engine that is installed but does not answer is a failure, not a skip."""
    if problem := machine.docker_problem():
        if os.environ.get("REPLAY_TESTS_NEED_DOCKER"):
            pytest.fail(problem)
        pytest.skip(problem)


@pytest.fixture(params=["local", "docker"])
def backend(request):
    if request.param == "docker":
        request.getfixturevalue("docker_engine")
    return request.param


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def project(request, tmp_path, server):
    """On the local backend, or on both for a test that also asks for `backend`."""
    name = request.getfixturevalue("backend") if "backend" in request.fixturenames else "local"
    return Project(tmp_path / "project", name, server.environment)


@pytest.fixture
def direct(project):
    """The project, with no proxy set."""
    project.env = {k: v for k, v in project.env.items() if not k.upper().endswith("_PROXY")}
    return project


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from tests.support import services

    return services.new_cluster(tmp_path_factory.mktemp("cluster") / "data")


@pytest.fixture
def postgres(cluster, server, direct):
    """A real server that offers TLS. The project's DATABASE_URL leads to it."""
    from tests.support import services

    with services.Postgres(cluster, server.certificate_file("localhost")) as running:
        direct.env["DATABASE_URL"] = running.url
        yield running


@pytest.fixture(scope="module")
def program():
    """The `replay` program, as the pytest plugin holds it."""
    held = Program()
    yield held
    held.stop()


@pytest.fixture
def leftovers(project):
    return Leftovers(project)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run slow and all end-to-end tests.")


def _is_quick(item):
    """Of the end-to-end tests, only marked ones are. The conformance suite covers Docker."""
    if "end_to_end" not in item.path.parts:
        return not item.get_closest_marker("slow")
    on_docker = hasattr(item, "callspec") and item.callspec.params.get("backend") == "docker"
    return bool(item.get_closest_marker("quick")) and not on_docker


def pytest_collection_modifyitems(config, items):
    is_named = any("end_to_end" in argument for argument in config.args)
    if not (config.getoption("--all") or is_named):
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)
