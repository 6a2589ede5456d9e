import pytest

from tests.support.network import eventually


@pytest.fixture
def net(net):
    """The shared parties, left with no package or offer."""
    yield net
    for party in net:
        for offer in party.client.offers():
            party.request("DELETE", f"/offers/{offer['name']}")
        for package in party.client.packages():
            for job in party.get("/jobs"):
                if job["status"] in ("waiting", "running"):
                    party.request("POST", f"/jobs/{job['job_id']}/stop", json={})
            eventually(lambda: party.request("DELETE", f"/packages/{package['name']}").ok)  # noqa: B023
