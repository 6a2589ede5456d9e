import pytest

from tests.api.access.scene import Scene
from tests.support.network import Network, eventually


@pytest.fixture(scope="package")
def parties(tmp_path_factory):
    """A network of these tests' own, since they leave odd peers, users and jobs behind."""
    network = Network(tmp_path_factory.mktemp("access"), cores=64, task_environment="ACME_*, FEDSCHED_*")
    try:
        for party in network:
            party.launch(
                ACME_MODE="fast", MYSQL_PWD="hunter2", PGPASSWORD="hunter2", FEDSCHED_TOKEN="hunter2"
            )
        eventually(lambda: all(party.ready() for party in network), 60)
        yield network
    finally:
        network.close()


@pytest.fixture
def scene(parties, tmp_path):
    made = Scene(parties, tmp_path)
    yield made
    parties[9999].request("POST", f"/jobs/{made.job_id}/stop")
