"""What a task finds in its environment, and what it can do with that."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.network import eventually

BYTES = {"Content-Type": "application/octet-stream"}


def address(role, number=0, name="a/b ü", **more):
    return {"name": name, "number": number, "role": role, **more}


def test_a_task_gets_its_own_credential_and_no_secret_of_the_server(scene):
    variables = scene.environment("host")
    assert {name for name in variables if name.startswith("FEDSCHED_")} == {
        "FEDSCHED_TASK_URL",
        "FEDSCHED_TASK_TOKEN",
    }
    assert variables["ACME_MODE"] == "fast"
    assert "PATH" in variables
    assert not [
        name for name, value in variables.items() if "hunter2" in value or scene.net[10000].token in value
    ]

    me = scene.as_task("host", "GET", "/self").json()
    assert (me["job_id"], me["step"], me["role"], me["party_id"]) == (scene.job_id, "act", "host", "10000")
    assert me["parties"]["guest"] == ["9999"]
    token = variables["FEDSCHED_TASK_TOKEN"]
    others = [token.replace(".act.", ".after."), token.replace(".0.", ".1."), token[:-1], "é"]
    for other in (*others, scene.environment("guest")["FEDSCHED_TASK_TOKEN"]):
        assert scene.as_task("host", "GET", "/self", {"Authorization": f"Bearer {other}"}).status_code == 401

    scene.order("host", "exit()")
    eventually(lambda: scene.as_task("host", "GET", "/self").status_code == 401)
    assert scene.as_task("guest", "GET", "/self").ok


def test_messages_pass_between_http_and_the_context_in_order(scene):
    value = {"big": 2**100, "list": [1.5, None, True, "ü"]}
    for _ in range(2):  # A repeat is harmless.
        assert (
            scene.as_task("guest", "PUT", "/messages", params=address("host"), json=value).status_code == 204
        )
    assert scene.as_task("guest", "PUT", "/messages", BYTES, params=address("host", 1), data=b"\0\xff").ok
    heard = scene.order("host", "[ctx.recv('a/b ü', source='guest')['9999'] for _ in range(2)]")
    assert heard() == repr([value, b"\0\xff"])

    def receive(number, **more):
        return scene.as_task("guest", "GET", "/messages", params=address("host", number, **more))

    assert receive(0, wait=0).status_code == 204
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(receive, 0)
        values = f"{value!r}, b'raw', None, __import__('numpy').ones(2)"
        scene.order("host", f"[ctx.send('a/b ü', each, to='guest') for each in ({values})]")
        assert waiting.result().json() == receive(0).json() == value
        assert (receive(1).content, receive(1).headers["Content-Type"]) == (b"raw", BYTES["Content-Type"])
        assert receive(2).text == "null"
        assert "JSON cannot carry" in receive(3).json()["detail"]
        waiting = pool.submit(receive, 4)
        scene.order("host", "exit()")
        assert waiting.result().json()["detail"] == "The host at party 10000 ended without sending 'a/b ü'."

    assert scene.as_task("guest", "PUT", "/messages", params=address("guest", party="9999"), json=7).ok
    assert scene.order("guest", "ctx.recv('a/b ü', source='guest')")() == "{'9999': 7}"


def test_metrics_progress_and_refusals(scene):
    assert scene.as_task("host", "POST", "/metrics", json={"name": "loss", "value": 0.5, "iteration": 2}).ok
    [metric] = scene.net[10000].get(f"/jobs/{scene.job_id}/metrics")
    assert (metric["step"], metric["name"], metric["value"], metric["iteration"]) == ("act", "loss", 0.5, 2)
    assert scene.as_task("host", "PUT", "/progress", json={"fraction": 0.25}).ok
    assert scene.net[10000].job(scene.job_id)["tasks"][0]["progress"] == 0.25

    deep = b"[" * 500 + b"]" * 500
    for method, path, options, words in (
        ("PUT", "/messages", {"params": address("hots"), "json": 1}, "Did you mean 'host'"),
        ("PUT", "/messages", {"params": address("guest", party="10001"), "json": 1}, "does not run step"),
        ("PUT", "/messages", {"params": address("guest"), "data": {"a": 1}}, "Content-Type"),
        (
            "PUT",
            "/messages",
            {"params": address("guest"), "data": deep, "headers": {"Content-Type": "application/json"}},
            "nested",
        ),
        ("GET", "/messages", {"params": address("guest", -1)}, "number"),
        ("POST", "/metrics", {"json": {"name": "m", "value": 1, "iteration": 2**70}}, "iteration"),
        ("PUT", "/progress", {"json": {"fraction": 2}}, "fraction"),
    ):
        reply = scene.as_task("host", method, path, **options)
        assert (reply.status_code, words in reply.text) == (422, True), reply.text
