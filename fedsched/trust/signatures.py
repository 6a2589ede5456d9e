"""HTTP message signatures (RFC 9421) with Ed25519, and body digests (RFC 9530).

Only the one profile that parties use is here. A general library would want each body in memory and would
read the clock itself; the tests check this module against one, in both directions.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

RECIPIENT = "fedsched-recipient"
PROTOCOL = "fedsched-protocol"
DIGEST = "content-digest"

REQUEST_PARTS = ("@method", "@path", "@query", DIGEST, RECIPIENT, PROTOCOL)
# A reply repeats its request's nonce, so it answers that request and no other.
REPLY_PARTS = ("@status", DIGEST, RECIPIENT, PROTOCOL)

_INPUT = re.compile(
    r'([a-z][\w.*-]*)=(\(([^()]*)\)((?:;[a-z]+=(?:[0-9]{1,15}|"[ !#-\[\]-~]{0,200}"))*))', re.ASCII
)
_PARAMETER = re.compile(r';([a-z]+)=(?:([0-9]+)|"([^"]*)")')


@dataclass(frozen=True)
class Signature:
    """A parsed signature header. Its fields are untrusted until `verify` returns True."""

    signer: str
    created_s: int
    nonce: str
    parts: tuple[str, ...]
    parameters: str
    value: bytes

    def verify(self, key: Ed25519PublicKey, values: Mapping[str, str]) -> bool:
        try:
            key.verify(self.value, _base(self.parts, values, self.parameters))
        except (InvalidSignature, KeyError):
            return False
        return True


def digest_header(sha256: bytes) -> str:
    return f"sha-256=:{base64.b64encode(sha256).decode()}:"


def digest_of_body(body: bytes) -> str:
    return digest_header(hashlib.sha256(body).digest())


def sign(
    key: Ed25519PrivateKey, signer: str, values: Mapping[str, str], created_s: int, nonce: str
) -> dict[str, str]:
    """The headers to send: those among `values`, and a signature over all of `values`."""
    names = " ".join(f'"{name}"' for name in values)
    parameters = f'({names});created={created_s};keyid="{signer}";alg="ed25519";nonce="{nonce}"'
    value = base64.b64encode(key.sign(_base(tuple(values), values, parameters))).decode()
    headers = {name: text for name, text in values.items() if not name.startswith("@")}
    return {**headers, "signature-input": f"sig={parameters}", "signature": f"sig=:{value}:"}


def read(headers: Mapping[str, str], required: tuple[str, ...]) -> Signature | None:
    """`headers` has lower-case names. None unless there is one well-formed signature over `required`."""
    declared = _INPUT.fullmatch(headers.get("signature-input", ""))
    if declared is None:
        return None
    label, _, encoded = headers.get("signature", "").partition("=")
    parts = tuple(name.strip('"') for name in declared[3].split())
    found = {name: int(number) if number else text for name, number, text in _PARAMETER.findall(declared[4])}
    signer, created, nonce = found.get("keyid"), found.get("created"), found.get("nonce")
    if not (isinstance(signer, str) and isinstance(created, int) and isinstance(nonce, str)):
        return None
    if label != declared[1] or not set(required) <= set(parts) or found.get("alg", "ed25519") != "ed25519":
        return None
    try:
        value = base64.b64decode(encoded.strip(":"), validate=True)
    except ValueError:
        return None
    return Signature(signer, created, nonce, parts, declared[2], value)


def _base(parts: tuple[str, ...], values: Mapping[str, str], parameters: str) -> bytes:
    lines = [f'"{name}": {values[name]}' for name in parts]
    return "\n".join([*lines, f'"@signature-params": {parameters}']).encode()
