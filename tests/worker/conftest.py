"""The engine is the local one, except in the run that `test_ray.py` makes inside its namespaces."""

import pytest

from tests.worker import ray_cluster
from tests.worker.rig import Rig


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    cluster = ray_cluster.Cluster(hidden=tmp_path_factory.getbasetemp())
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def ray_address(request):
    return request.getfixturevalue("cluster").address if ray_cluster.inside() else None


@pytest.fixture(scope="session" if ray_cluster.inside() else "module")
def rig(tmp_path_factory, ray_address):
    """Shared, since a fork server takes a second to start."""
    rig = Rig(tmp_path_factory.mktemp("rig"), ray_address=ray_address)
    yield rig
    rig.engine.close()


@pytest.fixture
def own_rig(tmp_path, ray_address):
    rigs = []

    def make(**options):
        rigs.append(Rig(tmp_path, ray_address=ray_address, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.engine.close()
