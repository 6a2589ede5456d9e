"""Signs requests as a peer would: with an independent implementation of RFC 9421, or with a party's own key."""

import base64
import hashlib
import json
import time

import requests
from http_message_signatures import HTTPSignatureKeyResolver

from fedsched.trust import signatures
from fedsched.trust.identity import Identity
from fedsched.trust.keys import load_key

COVERED = ("@method", "@path", "@query", "content-digest", "fedsched-recipient", "fedsched-protocol")


class OneKey(HTTPSignatureKeyResolver):
    def __init__(self, key):
        self._key = key

    def resolve_public_key(self, key_id):
        return self._key

    resolve_private_key = resolve_public_key


def digest(body):
    return f"sha-256=:{base64.b64encode(hashlib.sha256(body).digest()).decode()}:"


def identity_of(party, key=None, endorsements=()):
    key = key or load_key(party.home)
    identity = Identity(party.id, key, lambda: time.time_ns() // 10**6)
    identity.use(key, endorsements)
    return identity


def signed_as(source, target, path="/party/ping", body=None, query="", **identity):
    content = json.dumps(body or {}).encode()
    headers, _ = identity_of(source, **identity).sign_request(
        target.id, path, query, signatures.digest_of_body(content)
    )
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"{target.url}{path}?{query}", content, headers=headers, timeout=60)
