"""A party's Ed25519 key, and the card that introduces it to others."""

import base64
import hashlib
from typing import Annotated, Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedsched.core.errors import Invalid
from fedsched.core.names import Id
from fedsched.files import replacing
from fedsched.home import Home
from fedsched.settings import Settings, Url

PublicKeyText = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{43}=$", description="Ed25519, in base64.")]


class Card(BaseModel):
    """What a party gives its peers to pair with it: its id, its URL and its public key."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    party_id: Id
    url: Url | None = None
    public_key: PublicKeyText
    outbound_only: bool = Field(default=False, description="It has no URL, and fetches its peers' requests.")

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        if self.outbound_only == (self.url is not None):
            raise ValueError("a card has either a url or outbound_only")
        return self

    @classmethod
    def of(cls, settings: Settings, key: str) -> Self:
        url = None if settings.outbound_only else settings.url
        return cls(party_id=settings.party_id, url=url, public_key=key, outbound_only=settings.outbound_only)


def new_key_pem() -> bytes:
    return _pem(Ed25519PrivateKey.generate())


def _pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def save_key(home: Home, key: Ed25519PrivateKey) -> None:
    """Whole or not at all, and on the disk when it returns."""
    with replacing(home.key_file, private=True, durable=True) as draft:
        draft.write_bytes(_pem(key))


def load_key(home: Home) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(home.key_file.read_bytes(), password=None)
    except (OSError, ValueError, TypeError) as error:
        raise Invalid(
            f"The key {home.key_file} cannot be read ({type(error).__name__}).", "Restore it from a backup."
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise Invalid(f"{home.key_file} is not an Ed25519 key.", "Restore it from a backup.")
    return key


def public_text(key: Ed25519PrivateKey) -> str:
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def public_key(text: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(base64.b64decode(text))


def fingerprint(text: str) -> str:
    """Short enough to read out over the telephone."""
    digest = hashlib.sha256(base64.b64decode(text)).hexdigest()
    return ":".join(digest[start : start + 4] for start in range(0, 32, 4))
