"""A rerun does again just what has changed, and says so."""

import pytest

from fedsched import Invalid
from tests.support.network import chain, eventually

LATE = """
    from fedsched import component

    @component("late", talks=())
    def late(ctx):
        import _late_net
        ctx.metric("n", _late_net.N)
"""
COUNTER = """
    from pathlib import Path
    from fedsched import StepError, component

    @component("counter", talks=())
    def counter(ctx, file: str):
        ctx.metric("from", (ctx.resume() or (0, None))[0])
        if ctx.version == 0:
            ctx.checkpoint(1, None)
            Path(file).write_text(Path(file).read_text() + "# edited")
            raise StepError("once")
"""


def test_an_edit_to_an_imported_file_is_noticed_by_reuse_and_by_a_rerun(net):
    guest, job = net[9999], chain({"guest": ["9999"]}, "late", a={})
    guest.install("late", LATE)
    guest.install("_late_net", "N = 1")
    first = guest.run(job)["job_id"]
    guest.install("_late_net", "N = 2")

    assert guest.client.job(guest.run(job, reuse=first)["job_id"]).metrics()[0]["value"] == 2
    again = guest.client.job(first).rerun()
    assert again.notes == ["Step a runs from its start: its component has changed at party 9999."]
    assert again.wait().metrics()[0]["value"] == 2


def test_a_rerun_begins_where_a_partner_has_replaced_its_table(net):
    net[9999].upload("mended/t", "id,x\na,1\n")
    net[10000].upload("mended/t", "id,x\na,oops\n")
    prepare = {"uses": "data_transform", "inputs": {"data": "read.data"}}
    job_id = net[9999].submit(
        chain(first={}, read={"uses": "reader", "with": {"table": "mended/t"}}, prepare=prepare)
    )
    assert net.agreed(job_id)["status"] == "failed"
    net[10000].upload("mended/t", "id,x\na,2\n")

    said = net[10000].cli("job", "rerun", job_id, "--watch").stderr

    assert "Step read runs from its start: a table that it read has been replaced at party 10000." in said
    assert "These steps follow: prepare." in said
    assert net[10000].client.job(job_id).output("prepare")["x"].to_pylist() == [2]


@pytest.mark.parametrize(
    ("change", "first_round"),
    [
        ({"assignments": ["count.timeout=1h"]}, 5),
        ({"assignments": ["count@host.pause_at=-1"]}, 1),
        ({"from_step": "before"}, 1),
        ({"from_step": "count"}, 1),
    ],
)
def test_after_a_stop_a_step_goes_on_from_its_checkpoint_unless_something_changed(
    net, tmp_path, change, first_round
):
    given = {"notes": str(tmp_path), "total": 6, "pause_at": 5, "gate": str(tmp_path / "gate")}
    job = net[9999].client.job(net[9999].submit(chain(before={}, count={"uses": "rounds", "with": given})))
    files = [tmp_path / f"rounds.{party}" for party in (9999, 10000)]
    eventually(lambda: all(file.exists() and "5" in file.read_text() for file in files))
    job.stop()
    net.agreed(job.job_id)
    net.quiet()
    (tmp_path / "gate").touch()

    assert ("Step count goes on from checkpoint 4." in job.rerun(**change).notes) == (first_round == 5)

    job.wait().raise_for_status()
    for file in files:
        assert list(map(int, file.read_text().split())) == [*range(1, 6), *range(first_round, 7)]
    eventually(lambda: not (net[10000].home.root / "data/jobs" / job.job_id / "checkpoints").exists())


def test_a_retry_takes_no_checkpoint_of_other_code(net):
    guest = net[9999]
    guest.install("counter", COUNTER)
    step = {"retries": 1, "retry_delay": 0, "with": {"file": str(guest.home.components / "counter.py")}}
    job_id = guest.run(chain({"guest": ["9999"]}, "counter", a=step))["job_id"]
    assert [metric["value"] for metric in guest.client.job(job_id).metrics()] == [0]


def test_a_rerun_sets_one_partys_parameter_and_a_timeout_but_not_the_parties(net):
    spec = chain({"guest": ["9999"], "host": "${params.hosts}"}, a={"with": {"max_iter": 3}})
    spec["params"] = {"hosts": ["10000", "10001"]}
    job = net[9999].client.job(
        net[9999].run(spec, assignments=["a@guest.max_iter=4", "a.timeout=1m"])["job_id"]
    )
    with pytest.raises(Invalid, match="'hosts' cannot change"):
        job.rerun(params={"hosts": ["10000"]})

    job.rerun(assignments=["a@10001.max_iter=5", "a.timeout=2m"]).wait().raise_for_status()

    assert [party.client.job(job.job_id).metrics()[0]["value"] for party in net] == [4, 3, 5]
    assert job.refresh(detail=True).to_dict()["spec"]["steps"]["a"]["timeout"] == 120
