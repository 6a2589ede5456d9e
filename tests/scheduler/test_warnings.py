from tests.support.network import chain

DOUBTER = """
from fedsched import component

@component("doubter")
def doubter(ctx):
    for _ in range(2):
        ctx.warn(f"No convergence as {ctx.role}.")
"""


def test_a_warning_is_shown_when_the_job_ends_at_the_party_that_ran_the_task(net):
    net.install("doubter", DOUBTER)
    job_id = net[9999].submit(chain(uses="doubter", fit={}))

    watched = net[9999].cli("job", "get", job_id, "--watch")

    assert watched.stderr.endswith("Warning: Step fit: No convergence as guest.\n")
    assert [task["warnings"] for task in net.agreed(job_id)["tasks"]] == [["No convergence as guest."], []]
    assert net[10000].client.job(job_id).warnings == ["Step fit: No convergence as host."]
    assert "No convergence as host." in net[10000].client.job(job_id)._repr_html_()
    reused = net[9999].run(chain(uses="doubter", fit={}), reuse=job_id)["tasks"][0]
    assert (reused["status"], reused["warnings"]) == ("pass", ["No convergence as guest."])
