"""A live job of three parties, and the means to speak as any of them or as one of its tasks."""

import json
import secrets
import sqlite3
from contextlib import closing

import requests
from http_message_signatures import HTTPMessageSigner
from http_message_signatures.algorithms import ED25519

from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import encode
from fedsched.core.spec.spec import digest_of
from fedsched.core.versions import PROTOCOL
from fedsched.trust.keys import load_key
from tests.support.network import THREE, eventually, running
from tests.support.signing import COVERED, OneKey, digest

ROLES = {"9999": "guest", "10000": "host", "10001": "arbiter"}
# It notes its environment, and then runs the lines of Python that a test gives it, one file at a time.
PUPPET = """
import itertools, json, os, time
from pathlib import Path

from fedsched import component

@component("puppet")
def puppet(ctx, folder: str):
    def note(name, value):
        (draft := Path(folder, f"{ctx.role}.draft")).write_text(json.dumps(value))
        draft.rename(Path(folder, f"{ctx.role}.{name}"))

    note("environment", dict(os.environ))
    for number in itertools.count():
        while not (order := Path(folder, f"{ctx.role}.{number}.py")).exists():
            time.sleep(0.02)
        note(number, repr(eval(order.read_text(), {"ctx": ctx})))
"""


def signed(target, signer, key, path, body=b"", query=None, method="POST"):
    headers = {
        "content-digest": digest(body),
        "fedsched-recipient": target.id,
        "fedsched-protocol": str(PROTOCOL),
    }
    request = requests.Request(method, target.url + path, headers, data=body, params=query).prepare()
    HTTPMessageSigner(signature_algorithm=ED25519, key_resolver=OneKey(key)).sign(
        request,
        key_id=signer,
        nonce=secrets.token_hex(8),
        covered_component_ids=COVERED,
        use_existing_digest=True,
    )
    return target.http.send(request, timeout=30)


def batch(*requests_):
    return json.dumps({"commands": [{"path": each.path, "body": each.body} for each in requests_]}).encode()


class Scene:
    def __init__(self, net, folder):
        self.net, self._folder, self._orders = net, folder, dict.fromkeys(ROLES.values(), 0)
        if not (net[9999].home.components / "puppet.py").exists():
            net.install("puppet", PUPPET)
        steps = {
            "act": {"uses": "puppet", "with": {"folder": str(folder)}},
            "after": {"uses": "noop", "roles": ["guest", "host"], "needs": ["act"]},
        }
        self.job_id = net[9999].submit({"parties": THREE, "steps": steps})
        net[9999].until(self.job_id, running("act"))
        with closing(sqlite3.connect(net[9999].home.root / "fedsched.db")) as database:
            [(self.spec,)] = database.execute("SELECT text FROM spec WHERE job_id = ?", [self.job_id])

    def _noted(self, role, name):
        eventually((file := self._folder / f"{role}.{name}").exists)
        return json.loads(file.read_text())

    def environment(self, role):
        return self._noted(role, "environment")

    def order(self, role, expression):
        """Has a task evaluate this. Returns a function that waits for the result's repr."""
        number, self._orders[role] = self._orders[role], self._orders[role] + 1
        (draft := self._folder / "order").write_text(expression)
        draft.rename(self._folder / f"{role}.{number}.py")
        return lambda: self._noted(role, number)

    def as_task(self, role, method, path, headers=None, **options):
        variables = self.environment(role)
        headers = {"Authorization": f"Bearer {variables['FEDSCHED_TASK_TOKEN']}", **(headers or {})}
        with requests.Session() as http:
            http.trust_env = False
            return http.request(
                method, variables["FEDSCHED_TASK_URL"] + path, headers=headers, timeout=60, **options
            )

    def as_party(self, sender, target, path, body=b"", query=None):
        return signed(self.net[target], sender, load_key(self.net[sender].home), path, body, query)

    def command(self, kind, party, **changes):
        """A sound command that names this party's seat, as a path and a body."""
        place = {"step": "act", "version": 0, "role": ROLES[party], "party_id": party}
        fields = dict(place, job_id=self.job_id, run=0, digest=digest_of(self.spec), spec=self.spec)
        fields.update(turn=99, number=0, progress=1, fitted=["act"], ended=[["guest", "9999"]])
        fields.update(source_role="guest", name="word", fact={**place, "status": "failed"})
        fields["standing"] = {"run": 0, "consent": "stopped"}
        if kind is not commands.SetTaskStatus:
            fields["status"] = "canceled"
        if kind is commands.RequestStop:
            fields["reason"] = {"text": "Stopped by a test."}
        return encode(kind(**{**fields, **changes}))

    def state(self):
        jobs = [party.job(self.job_id) for party in self.net]
        files = {
            file for p in self.net for file in (p.home.root / "data/jobs" / self.job_id).rglob("*.mail/*")
        }
        return [(job["status"], job["run"], [task["status"] for task in job["tasks"]]) for job in jobs], files
