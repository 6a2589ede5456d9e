"""Past a limit the refusal names it, and comes before the input is built in memory."""

import json
import tracemalloc
from http.client import HTTPConnection

import pyarrow as pa
import pytest

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.load import load_job
from fedsched.core.names import job_id_for
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import JSON_VALUES_MAX, Batch, Code, check_value_count, parse
from fedsched.core.spec.spec import digest_of
from fedsched.worker import codec
from tests.support.network import THREE, chain

LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MERGES = "m0: &m0 {a: 1}\n" + "".join(f"m{n}: &m{n} {{<<: [*m{n - 1}, *m{n - 1}]}}\n" for n in range(1, 40))
MANY = "[" + "[]," * 1_000_000 + "[]]"


@pytest.mark.parametrize(
    ("read", "words", "bytes_max"),
    [
        (lambda: load_job(LAUGHS), "200,000 values", 2**20),
        (lambda: load_job(MERGES), "200,000 values", 2**20),
        (lambda: load_job("a: &a [*a]"), "32 deep", 2**20),
        (lambda: load_job("a: [" + "x," * 300_000 + "]"), "200,000 values", 4 * 2**20),
        (lambda: load_job(MANY), "400,000 values", 2 * len(MANY)),
        (lambda: parse(Batch, MANY.encode()), "400,000 values", 2 * len(MANY)),
    ],
)
def test_a_bomb_is_refused_unexpanded(read, words, bytes_max):
    load_job("parties: {guest: [1]}\nsteps: {a: {uses: noop}}")  # Imports are not to be counted.
    tracemalloc.start()
    try:
        with pytest.raises(Invalid, match=words):
            read()
        assert tracemalloc.get_traced_memory()[1] < bytes_max
    finally:
        tracemalloc.stop()


def test_commas_in_text_are_not_values():
    check_value_count(json.dumps(['\\",[' * JSON_VALUES_MAX]).encode(), "It")


def spec(parties=THREE, count=1, params=None, **step):
    step = {"uses": "noop", "roles": list(parties), **step}
    return {"parties": parties, "params": params or {}, "steps": {f"s{n}": step for n in range(count)}}


def crowd(hosts):
    return {"guest": ["9999"], "host": ["10000", *(f"h{n}" for n in range(hosts - 1))]}


def test_a_job_past_a_limit_is_refused_from_a_user_and_from_a_partner(scene):
    nested = json.loads("[" * 40 + "]" * 40)
    for job, words in (
        (spec(crowd(1), 5001), "limit is 5000"),
        (spec(crowd(100)), "limit is 100"),
        (spec({**crowd(99), **{f"r{n}": crowd(99)["host"] for n in range(3)}}), "limit is 300"),
        (spec(crowd(99), 1001), "limit is 100,000"),
        (spec(crowd(1), **{"with": {"a": nested}}), "32 deep"),
        (spec(crowd(1), params={"x": "y" * 10**5}, **{"with": {"a": "${params.x}" * 10**4}}), "placeholders"),
        (spec(crowd(99), params={"x": "y" * 10**6}, **{"with": {"a": "${params.x}"}}), "all tasks"),
        (spec(crowd(1), params={"x": [0] * 500_000}), "400,000 values"),
    ):
        refusal = scene.net[9999].request("POST", "/jobs", json={"job": job})
        assert (refusal.status_code, words in refusal.text) == (422, True), refusal.text[:500]
        text = json.dumps(job)
        command = scene.command(
            commands.Create, "10000", job_id=job_id_for("9999", "large"), spec=text, digest=digest_of(text)
        )
        reply = scene.as_party("9999", "10000", command.path, json.dumps(command.body).encode()).json()
        assert (reply["retcode"], words in reply["retmsg"]) == (Code.INVALID, True), reply
    many = scene.net[9999].request("POST", "/jobs", json={"job": spec(), "assignments": ["s0.a=1"] * 1001})
    assert "At most 1,000" in many.text


def test_a_large_body_is_refused_whether_or_not_it_gives_its_length(parties):
    party = parties[9999]
    headers = {"Authorization": f"Bearer {party.token}", "Content-Type": "application/json"}
    connection = HTTPConnection("127.0.0.1", party.port, timeout=30)
    connection.request("POST", "/api/v1/jobs", headers={**headers, "Content-Length": str(2**40)})
    reply = connection.getresponse()
    assert (reply.status, b"at most 16 MiB" in reply.read()) == (413, True)
    connection.close()
    chunks = iter([b"{}", b" " * (16 * 2**20 - 1)])
    assert party.request("POST", "/jobs", headers=headers, data=chunks).status_code == 413


def test_a_refusal_before_the_body_leaves_the_connection_usable(parties):
    party = parties[9999]
    headers = {"Authorization": f"Bearer {party.client.create_token('looker', 'viewer')['token']}"}
    connection = HTTPConnection("127.0.0.1", party.port, timeout=30)
    for _ in range(2):
        connection.request("PUT", "/api/v1/tables/a/b", b"1\n" * 2**20, headers)
        assert b"needs the role submitter" in connection.getresponse().read()
    connection.close()


def test_no_name_leads_out_of_the_home(parties):
    party = parties[9999]
    (bait := party.home.root.parent / "bait").write_text("id\nsecret-row\n")
    before = set(party.home.root.parent.iterdir())
    job_id = party.run(chain(uses="noop", only={}))["job_id"]
    for name in (str(bait), "../../../bait", "../../../../bait", "..", "a\0"):
        quoted = "".join(f"%{byte:02X}" for byte in name.encode())
        for method, path in (
            *((method, f"/tables/{quoted}/{quoted}") for method in ("PUT", "GET", "DELETE")),
            *((method, f"/{kind}/{quoted}") for method in ("GET", "DELETE") for kind in ("jobs", "models")),
            ("GET", f"/models/{quoted}/archive"),
            ("GET", f"/jobs/{job_id}/logs/{quoted}/guest/0"),
            ("GET", f"/jobs/{job_id}/logs/only/{quoted}/0"),
            ("GET", f"/jobs/{job_id}/output/only?name={quoted}"),
        ):
            connection = HTTPConnection("127.0.0.1", party.port, timeout=30)  # requests would tidy the path.
            connection.request(
                method, f"/api/v1{path}", b"id\n1\n", {"Authorization": f"Bearer {party.token}"}
            )
            assert connection.getresponse().status in (404, 405, 422), (method, path)
            connection.close()
        for job in (
            chain(uses="noop", **{name: {}}),
            chain(uses=name, only={}),
            chain({name: [9999]}, uses="noop", only={}),
            chain({"guest": [9999, name]}, uses="noop", only={}),
            chain(uses="reader", only={"with": {"table": name}}),
        ):
            assert party.request("POST", "/jobs", json={"job": job}).status_code == 422, job
    assert set(party.home.root.parent.iterdir()) == before
    assert bait.read_text() == "id\nsecret-row\n"


@pytest.mark.parametrize("version", [pa.ipc.MetadataVersion.V4, pa.ipc.MetadataVersion.V5])
@pytest.mark.parametrize("column", [pa.array([0] * 100_000), pa.array(["a" * 100_000]).dictionary_encode()])
@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_a_compressed_table_from_a_partner_is_not_unpacked(compression, column, version):
    def message(**options):
        table, sink = pa.table({"a": column}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as stream:
            stream.write_table(table)
        outline = json.dumps({"table": len(body := sink.getvalue().to_pybytes())}).encode()
        head = (codec.MAGIC + bytes([codec.VERSION])).ljust(codec.ALIGNMENT_BYTES, b"\0")
        return head + body + outline + len(outline).to_bytes(8, "little")

    assert codec.loads(message()).num_rows == len(column)
    with pytest.raises(codec.CodecError, match="compressed"):
        codec.loads(message(compression=compression, metadata_version=version))
