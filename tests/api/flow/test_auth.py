"""Who gets in under /v1, and what no request there can do."""

import base64
import hmac
import json
import time
import uuid
from urllib.parse import quote

import pytest
import requests

from tests.support.network import chain, free_port


def signed(party, key, route, body=b"{}", at=None, content_type="application/json", **changes):
    """The request as FATE's scheme has it. `changes` replace what is signed, not what is sent."""
    parts = {
        "timestamp": str(round((at or time.time()) * 1000)),
        "nonce": str(uuid.uuid4()),
        "app_key": key["app_key"],
        "path": f"/v1/{route}",
        "content": body.decode() if content_type == "application/json" else "",
        "form": "",
    }
    digest = hmac.digest(key["secret_key"].encode(), "\n".join((parts | changes).values()).encode(), "sha1")
    headers = {
        "TIMESTAMP": parts["timestamp"],
        "NONCE": parts["nonce"],
        "APP_KEY": key["app_key"],
        "SIGNATURE": base64.b64encode(digest).decode(),
        "Content-Type": content_type,
    }
    return requests.Request("POST", f"{party.url}/v1/{route}", headers, data=body).prepare()


def sent(party, request):
    return party.http.send(request, timeout=30).json()


@pytest.fixture
def key(net):
    return net[9999].api("PUT", "/flow")


@pytest.fixture
def call(net, key):
    return lambda route, **body: sent(net[9999], signed(net[9999], key, route, json.dumps(body).encode()))


def test_it_is_served_only_between_enable_and_disable(net):
    party = net[10001]
    assert party.cli("flow", "status", "-o", "json").json["enabled"] is False
    off = sent(party, signed(party, {"app_key": "", "secret_key": ""}, "version/get"))
    assert (off["retcode"], "fedsched flow enable" in off["retmsg"]) == (109, True)

    key = party.cli("flow", "enable", "-o", "json").json
    assert (list(key), key["ip"], key["port"]) == (
        ["app_key", "secret_key", "ip", "port"],
        "127.0.0.1",
        party.port,
    )
    assert sent(party, signed(party, key, "version/get"))["data"]["API"] == "v1"
    assert party.api("PUT", "/flow")["secret_key"] == key["secret_key"]
    assert key["secret_key"] not in json.dumps([party.get("/flow"), party.get("/audit"), party.log])

    party.cli("flow", "disable")
    assert sent(party, signed(party, key, "version/get"))["retcode"] == 109
    party.api("PUT", "/flow")
    assert sent(party, signed(party, key, "version/get"))["retcode"] == 109
    party.api("DELETE", "/flow")


def test_a_request_is_signed_whole_fresh_and_good_once(net, key):
    party = net[9999]
    query = b'{"job_id": "none"}'
    for refused, said in (
        (signed(party, key | {"secret_key": "other"}, "job/query"), "not signed with"),
        (signed(party, key | {"app_key": "other"}, "job/query"), "not signed with"),
        (signed(party, key, "job/query", path="/v1/version/get"), "not signed with"),
        (signed(party, key, "job/query", query, content=""), "not signed with"),
        (signed(party, key, "job/query", query, content_type="multipart/form-data"), "not signed with"),
        (signed(party, key, "job/query", at=time.time() - 90), "clocks"),
        (signed(party, key, "job/query", at=time.time() + 90), "clocks"),
        (
            requests.Request(
                "POST", f"{party.url}/v1/job/query", {"Authorization": f"Bearer {party.token}"}
            ).prepare(),
            "needs a signed",
        ),
    ):
        reply = sent(party, refused)
        assert (reply["retcode"], said in reply["retmsg"]) == (109, True), reply
    assert sent(party, signed(party, key, "job/query", content=""))["retcode"] == 0

    once = signed(party, key, "job/query", query)
    assert [sent(party, once)["retcode"] for _ in range(2)] == [0, 109]

    underscored = signed(party, key, "job/query")
    underscored.headers.update({"SCRIPT_NAME": "/v1", "CONTENT_LENGTH": "0"})
    assert sent(party, underscored)["retcode"] == 0


@pytest.mark.slow
def test_only_the_users_address_serves_it_and_a_restart_forgets_nothing(make_network):
    port = free_port()
    party = make_network(("9999",), users_listen=f"127.0.0.1:{port}").start()[9999]
    with party.client as client:
        key = client.enable_flow()
    assert key["port"] == port
    assert "serves no users" in sent(party, signed(party, key, "version/get"))["retmsg"]
    party.url = f"http://127.0.0.1:{port}"
    assert sent(party, once := signed(party, key, "version/get"))["retcode"] == 0
    party.stop()
    party.start()
    assert "before" in sent(party, once)["retmsg"]
    assert sent(party, signed(party, key, "version/get"))["retcode"] == 0


def upload(party, key, name, body):
    route = "data/upload?" + quote(json.dumps({"namespace": "gate", "table_name": name, "drop": 1}))
    return sent(party, signed(party, key, route, body, content_type="multipart/form-data; boundary=b"))


def test_no_path_that_a_client_names_is_opened(net, key, call, tmp_path):
    party, secret, target = net[9999], tmp_path / "secret.csv", tmp_path / "target.csv"
    secret.write_text("id,x\n1,2\n")
    named = {"namespace": "gate", "table_name": "t"}
    assert call("data/upload", **named, file=str(secret), use_local_data=0)["retcode"] == 101
    assert "not supported" in call("table/bind", **named, address={"path": str(secret)})["retmsg"]

    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="../x"\r\n\r\nid,x\nann,1\n'
    assert upload(party, key, "t", part)["retcode"] == 101
    assert upload(party, key, "../t", part + b"\r\n--b--\r\n")["retcode"] == 101
    assert call("table/table_info", **named)["data"]["exist"] == 0
    assert upload(party, key, "t", part + b"\r\n--b--\r\n")["retcode"] == 0

    saved = call("data/download", **named, output_path=str(target))["data"]["output_path"]
    assert (saved, target.exists()) == (str(party.home.root / "exports/gate/t.csv"), False)
    assert (party.home.root / "exports/gate/t.csv").read_text() == "id,x\nann,1\n"
    assert call("data/download", namespace="..", table_name="token")["retcode"] == 102
    actions = [entry["action"] for entry in party.get("/audit", actor="(flow)")]
    assert {"table.upload", "table.read"} <= set(actions)


def test_other_routes_and_bad_requests_are_answered_in_the_envelope(net, key, call):
    for route, instead in (
        ("job/clean", "fedsched job delete"),
        ("tracker/j/c/t/0/guest/9999/metric_data/save", "fedsched peer add"),
        ("nothing", "fedsched --help"),
    ):
        reply = call(route)
        assert (reply["retcode"], "is not supported" in reply["retmsg"], instead in reply["retmsg"]) == (
            100,
            True,
            True,
        )
    for body in (b"[]", b"{", b'{"job_id": {}}', b'{"job_id": "\\ud800"}'):
        assert sent(net[9999], signed(net[9999], key, "job/stop", body))["retcode"] == 101
    assert call("job/stop", job_id="none")["retcode"] == 102
    assert call("job/query", job_id="upload-madeup", role="local")["data"] == []


def test_a_native_job_can_be_read_and_a_partners_rows_cannot(net, call):
    job_id = net[9999].run(chain(uses="noop", only={}))["job_id"]
    [record] = call("job/query", job_id=job_id)["data"]
    assert (record["f_status"], record["f_dsl"]["components"]["only"]["module"]) == ("success", "noop")
    theirs = {"job_id": job_id, "role": "host", "party_id": 10000, "component_name": "only"}
    for route in ("output/data/download", "output/model"):
        assert call(f"tracking/component/{route}", **theirs)["retcode"] == 108


def test_a_models_share_reaches_only_the_step_and_component_that_made_it(net, call):
    party = net[9999]
    party.install(
        "keepers",
        """
        from fedsched import component

        @component("keeper", talks=())
        def keeper(ctx):
            ctx.summary({"given": ctx.model})
            ctx.save_model("share")
        """,
    )
    job_id = party.run({"parties": {"guest": ["9999"]}, "steps": {"fit": {"uses": "keeper"}}})["job_id"]

    def predict(**modules):
        dsl = {"components": {name: {"module": module} for name, module in modules.items()}}
        model = call("model/deploy", model_version=job_id, predict_dsl=dsl)["data"]
        settings = {"job_type": "predict", **{key: model[key] for key in ("model_id", "model_version")}}
        conf = {"initiator": {"role": "guest", "party_id": 9999}, "role": {"guest": [9999]}}
        return call("job/submit", job_runtime_conf=conf | {"job_parameters": {"common": settings}})

    assert "not those of model" in predict(fit="noop")["retmsg"]
    predicted = party.ended(predict(fit="keeper", added="keeper")["jobId"])["job_id"]
    place = {"job_id": predicted, "role": "guest", "party_id": 9999}
    given = [call("tracking/component/summary/download", **place, component_name=s) for s in ("fit", "added")]
    assert [reply["data"]["given"] for reply in given] == ["share", None]
