import os
import signal
from pathlib import Path

import pytest

from tests.mariadb import MariaDB

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=["sqlite", "mariadb"],
        default="sqlite",
        help="what the parties of the integration tests keep their state in",
    )


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    """Tests share it, so one that stops it starts it again."""
    server = MariaDB(tmp_path_factory.mktemp("mariadb")).start()
    yield server
    server.stop(signal.SIGKILL)


@pytest.fixture(scope="session")
def database(request):
    """For `Network(database=...)`, as `--database` says."""
    if request.config.getoption("database") == "mariadb":
        return request.getfixturevalue("mariadb").new_database
    return None


@pytest.fixture(scope="session")
def shared():
    """The folder of FATE's job files and data, which lies beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "fate").is_dir():
        pytest.skip("../shared, with FATE's job files and data, is not here")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI must run every test, but this one was skipped: {report.longrepr}"
    return report
