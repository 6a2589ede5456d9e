import pytest

from tests.worker.rig import Rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Shared, since a warm process takes a second to start."""
    rig = Rig(tmp_path_factory.mktemp("rig"))
    yield rig
    rig.engine.close()


@pytest.fixture
def own_rig(tmp_path):
    rigs = []

    def make(**options):
        rigs.append(Rig(tmp_path, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.engine.close()
