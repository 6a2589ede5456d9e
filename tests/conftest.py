import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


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
