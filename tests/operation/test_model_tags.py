"""Names for models."""

import pytest

from fedsched import Conflict, Invalid, NotFound

KEEP = """
    from fedsched import component

    @component("keep_number", talks=())
    def keep_number(ctx, number: int = 0):
        ctx.save_model(number)
"""
JOB = {"parties": {"guest": ["9999"]}, "steps": {"fit": {"uses": "keep_number"}}}


def test_a_tag_keeps_to_its_version_until_it_is_moved(net):
    party = net[9999]
    party.install("keep_number", KEEP)
    client, job_id = party.client, party.run(JOB)["job_id"]
    assert client.tag_model(job_id, "champion")["tags"] == ["champion"]
    party.post(f"/jobs/{job_id}/rerun", from_step="fit")
    assert party.ended(job_id)["status"] == "success"
    assert client.model("champion")["model_version"] == f"{job_id}.0"

    for name in ("last", "LAST", job_id, job_id[:8], f"{job_id}.1", "a b", ""):
        with pytest.raises(Invalid, match="cannot be a model's tag"):
            client.tag_model(job_id, name)
    with pytest.raises(NotFound, match="Did you mean 'champion'"):
        client.model("champoin")

    client.tag_model("champion", "previous")
    client.tag_model(job_id, "champion")
    assert client.model("champion")["model_version"] == f"{job_id}.1"
    moves = [entry["details"] for entry in client.audit(action="model.tag", job=job_id)]
    assert {"name": "champion", "version": f"{job_id}.1", "previous": job_id} in moves

    with pytest.raises(Conflict, match="is tagged champion"):
        client.delete_model(job_id)
    client.untag_model("champion")
    client.delete_model(job_id)
    client.delete_model("previous")
    with pytest.raises(NotFound, match="no model tagged 'previous'"):
        client.untag_model("previous")
