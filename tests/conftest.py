import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.origin import Origin, make_certificate  # noqa: E402
from tests.support.project import Project  # noqa: E402

gc.set_threshold(50_000)  # The SDKs that the tests import make each collection slow.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: takes seconds or imports a vendor's SDK, so `make quick` leaves it out"
    )
    config.addinivalue_line(
        "markers",
        "installed: each retape command starts the installed program, and not a preloaded fork. "
        "Every feature has such a test, since a fork hides a fault in what a command imports",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "corpus" in getattr(item, "fixturenames", ()):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def certificate(home):
    return make_certificate(home)


@pytest.fixture
def origin(certificate):
    with Origin(certificate) as server:
        yield server


@pytest.fixture
def plain_origin():
    with Origin() as server:
        yield server


@pytest.fixture
def project(request, tmp_path, home, certificate):
    made = Project(tmp_path, home, certificate)
    return made if request.node.get_closest_marker("installed") else made.preloaded


@pytest.fixture
def quick_imports(project):
    """For a test whose agent imports a large SDK."""
    project.env["PYTHONPATH"] = str(Path(__file__).with_name("support") / "quick_imports")


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("RETAPE_CORPUS"):
        pytest.skip("RETAPE_CORPUS does not name a folder of third-party recordings")
    return Path(os.environ["RETAPE_CORPUS"])
