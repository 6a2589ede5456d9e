"""Signs this party's requests and replies, and authenticates incoming requests."""

import secrets
from collections.abc import Callable, Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedsched.core.errors import Unauthenticated
from fedsched.core.versions import PROTOCOL, RELEASE
from fedsched.trust import sealing, signatures, succession
from fedsched.trust.keys import public_key, public_text
from fedsched.trust.nonces import Nonces
from fedsched.trust.signatures import Signature

CLOCK_DIFFERENCE_MAX_S = 300
RELEASE_HEADER = "fedsched-release"


class Identity:
    """Signs with the party's current key, and checks a request's signature, age and nonce."""

    def __init__(
        self, party_id: str, key: Ed25519PrivateKey, now_ms: Callable[[], int], nonces: Nonces | None = None
    ) -> None:
        self.party_id = party_id
        self.use(key, [])
        self._now_ms = now_ms
        self._nonces = nonces or Nonces()

    def use(self, key: Ed25519PrivateKey, endorsements: Sequence[str]) -> None:
        """`endorsements` lead from this party's earlier keys to this one."""
        line = ",".join(endorsements[-succession.ENDORSEMENTS_MAX :])
        # One attribute, so that other threads never see a key with another key's endorsements.
        self._signer = key, {succession.HEADER: line} if line else {}
        self.public_key = public_text(key)
        self.sealing_key = sealing.sealing_key(key)

    def sign_request(self, recipient: str, path: str, query: str, digest: str) -> tuple[dict[str, str], str]:
        """The headers, and the nonce that the reply must repeat."""
        nonce = secrets.token_urlsafe(16)
        return self._sign(
            {"@method": "POST", "@path": path, "@query": f"?{query}"}, recipient, digest, nonce
        ), nonce

    def sign_reply(self, request: Signature, status: int, body: bytes) -> dict[str, str]:
        return self._sign(
            {"@status": str(status)}, request.signer, signatures.digest_of_body(body), request.nonce
        )

    def _sign(self, derived: dict[str, str], recipient: str, digest: str, nonce: str) -> dict[str, str]:
        values = {
            **derived,
            signatures.DIGEST: digest,
            signatures.RECIPIENT: recipient,
            signatures.PROTOCOL: str(PROTOCOL),
        }
        key, endorsed = self._signer
        headers = signatures.sign(key, self.party_id, values, self._now_ms() // 1000, nonce)
        return {**headers, **endorsed, RELEASE_HEADER: RELEASE}

    def check_request(self, signature: Signature, key: str | None, values: Mapping[str, str]) -> str:
        """Raises unless the request is fresh, new, meant for this party and signed with `key` or a successor.

        Returns the key that signed. The caller still has to compare the body with the digest.
        """
        me, sender = self.party_id, signature.signer
        if (recipient := values.get(signatures.RECIPIENT)) != me:
            raise Unauthenticated(
                f"the server there is party {me}, not {str(recipient)[:64]}", code="wrong_party"
            )
        if key is None:
            raise Unauthenticated(f"party {me} has no entry for party {sender}", code="unknown_party")
        if (signing_key := key_that_signed(signature, sender, key, values)) is None:
            raise Unauthenticated(f"party {me} rejects the key of party {sender}", code="wrong_key")
        now_s = self._now_ms() // 1000
        if abs(ahead_s := now_s - signature.created_s) > CLOCK_DIFFERENCE_MAX_S:
            raise Unauthenticated(
                f"the clock of party {me} is {abs(ahead_s)} seconds {'ahead of' if ahead_s > 0 else 'behind'} "
                f"that of party {sender}, and {CLOCK_DIFFERENCE_MAX_S} are allowed",
                code="clock",
            )
        if not self._nonces.add(sender, signature.nonce, signature.created_s, now_s - CLOCK_DIFFERENCE_MAX_S):
            raise Unauthenticated(f"party {me} has seen this request before", code="replayed")
        return signing_key


def key_that_signed(signature: Signature, party_id: str, known: str, values: Mapping[str, str]) -> str | None:
    """`known`, or the key that has succeeded it, or None if neither signed."""
    if signature.verify(public_key(known), values):
        return known
    newest = succession.follow(party_id, known, values.get(succession.HEADER, ""))
    return newest if newest != known and signature.verify(public_key(newest), values) else None
