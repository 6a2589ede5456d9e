"""Xᵀd for one batch of rows, where d is a weighted sum of every party's columns.

As d is linear in the weights, the rows are needed under encryption only once, and not in every iteration.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedsched import StepError
from fedsched.components.crypto import paillier, products, spreading
from fedsched.components.learn.linear.optimizers import Vector
from fedsched.components.star import Star

# From this many rows on, two parties encrypt half each, at the same time. That doubles a batch's fixed cost.
HALVED_ROWS_MIN = 2000


@dataclass(frozen=True)
class Keys:
    own: paillier.PrivateKey
    moduli: dict[int, int]  # Each partner's public key.

    @classmethod
    def exchange(cls, star: Star, key_length: int) -> "Keys":
        own = paillier.PrivateKey.generate(key_length)
        return cls(own, {member: key["n"] for member, key in star.share("public_key", {"n": own.n}).items()})


class Batch:
    """This party's columns of some rows, and its share of their product with each partner's columns."""

    def __init__(self, star: Star, keys: Keys, columns: Vector, spread: spreading.Spread) -> None:
        self.rows = len(columns)
        self._star, self._keys, self._spread = star, keys, spread
        self._own_product = columns.T @ columns
        self._matrix = products.Matrix.encode(columns)
        self._shares = self._share_products()

    def _share_products(self) -> dict[int, products.Share]:
        """Of each two members, the earlier encrypts the first part of the rows, and the later the rest."""
        star, keys, spread = self._star, self._keys, self._spread
        cut = self.rows // 2 if self.rows >= HALVED_ROWS_MIN else self.rows
        first, rest = (
            replace(self._matrix, integers=part) for part in np.split(self._matrix.integers, [cut])
        )
        offers: dict[int, Any] = {}
        for part, members in ((first, range(star.me + 1, len(star.members))), (rest, range(star.me))):
            rows = products.encrypt_rows(keys.own, part, spread) if members and len(part.integers) else None
            offers |= dict.fromkeys(members, rows and {"columns": len(part.exponents), "rows": rows})

        shares: dict[int, Any] = dict.fromkeys(star.others, 0)
        replies: dict[int, Any] = dict.fromkeys(star.others)
        for member, offer in star.exchange("encrypted_rows", offers).items():
            if offer is not None:
                part = first if member < star.me else rest
                replies[member], shares[member] = products.split(
                    keys.moduli[member], offer["rows"], offer["columns"], part, spread
                )
        for member, reply in star.exchange("encrypted_share", replies).items():
            if reply is not None:
                shares[member] += products.open_share(
                    keys.own, reply, first if member > star.me else rest, spread
                )
        return shares

    def correlate(self, coefficients: Vector) -> Vector:
        """For each row of this party's coefficients, its columns times the sum of all parties' parts."""
        star, keys, shares = self._star, self._keys, self._shares
        try:
            vectors = [self._matrix.scale(row) for row in coefficients]
        except OverflowError:
            raise StepError(
                "Training diverged. Lower `learning_rate`, or set `standardize` in data_transform."
            ) from None
        total = coefficients @ self._own_product
        if not star.others:
            return total
        encrypted = star.share(
            "encrypted_weights", [paillier.encrypt(keys.own, vector) for vector in vectors]
        )
        asked = {
            member: [products.ask(keys.moduli[member], each, shares[member], self._spread) for each in theirs]
            for member, theirs in encrypted.items()
        }
        requests = {member: [request for request, _ in pairs] for member, pairs in asked.items()}
        answers = {
            member: [
                products.answer(keys.own, request, vector, shares[member])
                for request, vector in zip(theirs, vectors, strict=True)
            ]
            for member, theirs in star.exchange("masked_sums", requests).items()
        }
        for member, theirs in star.exchange("decrypted_sums", answers).items():
            for row, (plaintexts, (_, masks)) in enumerate(zip(theirs, asked[member], strict=True)):
                total[row] += products.unmask(keys.moduli[member], plaintexts, masks, self._matrix)
        return total
