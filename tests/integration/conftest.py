import pytest

from tests.fate_client import FateClient
from tests.network import Network


@pytest.fixture(scope="session")
def _shared_network(tmp_path_factory, database):
    network = Network(tmp_path_factory.mktemp("network"), database=database, cores=4)
    try:
        yield network.start()
    finally:
        network.close()


@pytest.fixture
def net(_shared_network):
    """Parties 9999, 10000 and 10001 with 4 cores each. Tests share them, so each uses names of its own."""
    yield _shared_network
    _shared_network.reset()


@pytest.fixture
def make_network(tmp_path, database):
    """For a test that needs other settings. Starting a party costs about two seconds."""
    made = []

    def make(*arguments, **options):
        options.setdefault("database", database)
        made.append(Network(tmp_path / f"network{len(made)}", *arguments, **options))
        return made[-1]

    yield make
    for network in made:
        network.close()


@pytest.fixture(scope="session")
def fate_client(tmp_path_factory):
    client = FateClient(tmp_path_factory.mktemp("fate-client"))
    yield client
    client.close()
