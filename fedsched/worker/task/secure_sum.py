"""Carries the keys and the masked values of `ctx.secure_sum` among a step's tasks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import ArrayLike, NDArray

from fedsched.core.errors import StepError
from fedsched.core.tasks import Seat
from fedsched.worker.task import masking

KEY, KEYS = "secure_sum.key", "secure_sum.keys"


class SecureSum:
    """Adds up arrays from `senders` at `receivers`. The first receiver passes the senders' public keys on.

    Keys are made at the first sum and never stored, so each version of a step has new ones.
    """

    def __init__(
        self,
        me: Seat,
        senders: Sequence[Seat],
        receivers: Sequence[Seat],
        send: Callable[[str, Any, Seat], None],
        recv: Callable[[str, Seat], Mapping[str, Any]],
    ) -> None:
        self._me, self._senders, self._receivers = me, senders, receivers
        self._send, self._recv = send, recv
        self._masks = self._agree_on_keys()

    def add(self, name: str, array: ArrayLike | None, bits: int | None) -> NDArray[Any] | None:
        own = None
        if self._masks:
            values = _integers(name, array, bits, len(self._senders)) if bits else _numbers(name, array)
            own = self._masks.hide(name, values, bits)
            for receiver in self._receivers:
                if receiver != self._me:
                    self._send(name, own, receiver)
        if self._me not in self._receivers:
            return None
        first, *others = self._senders
        total = np.array(self._part(name, first, own), np.int64)
        for sender in others:
            if (part := self._part(name, sender, own)).shape != total.shape:
                raise StepError(
                    f"The secure sum {name!r} got the shape {total.shape[1:]} from party {first.party_id}, and "
                    f"{part.shape[1:]} from party {sender.party_id}. All must give arrays of one shape."
                )
            total += part
        return masking.reveal_integers(total) if bits else masking.reveal(total)

    def _agree_on_keys(self) -> masking.Masks | None:
        hub, key = self._receivers[0], X25519PrivateKey.generate()
        public, sends = key.public_key().public_bytes_raw(), self._me in self._senders
        if self._me == hub:
            everyone = [self._part(KEY, sender, public) for sender in self._senders]
            for sender in self._senders:
                if sender != hub:
                    self._send(KEYS, everyone, sender)
        elif sends:
            self._send(KEY, public, hub)
            everyone = self._part(KEYS, hub, None)
        return masking.Masks(key, everyone) if sends else None

    def _part(self, name: str, sender: Seat, own: Any) -> Any:
        return own if sender == self._me else self._recv(name, sender)[sender.party_id]


def _numbers(name: str, array: ArrayLike | None) -> NDArray[np.float64]:
    given = np.asarray(array)
    if (
        given.dtype.kind not in "biuf"
        or not (np.abs(values := given.astype(float)) < masking.VALUE_MAX).all()
    ):
        raise StepError(
            f"The secure sum {name!r} takes only finite numbers within ±{masking.VALUE_MAX:.0e}. "
            "Leave out missing values, and scale large ones."
        )
    return values


def _integers(name: str, array: ArrayLike | None, bits: int, senders: int) -> NDArray[np.object_]:
    values, limit = np.asarray(array, object), (1 << bits - 1) // senders
    if not all(isinstance(value, int | np.integer) and abs(int(value)) < limit for value in values.flat):
        raise StepError(f"The secure sum {name!r} takes only whole numbers whose sum fits in {bits} bits.")
    return values
