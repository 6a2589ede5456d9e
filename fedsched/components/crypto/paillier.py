"""Paillier encryption with g = n + 1, and the fixed-base randomness of Damgård, Jurik and Nielsen.

Plaintexts are integers modulo n; ciphertexts are integers modulo n². Nothing here is constant-time.
"""

import math
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import gmpy2
from gmpy2 import mpz
from numpy.typing import NDArray

Big = Any  # gmpy2.mpz, which has no type annotations.

TABLED_BASES_MAX = 200
WINDOW_BITS = 5


@dataclass(frozen=True)
class PrivateKey:
    """A Paillier key pair. Its public part is `n`."""

    p: int
    q: int
    h: int  # Generates the randomness: a ciphertext is (1 + m·n)·(hⁿ)ᵃ, with a half as long as n.

    @classmethod
    def generate(cls, bits: int) -> "PrivateKey":
        p = _blum_prime(bits - bits // 2)
        q = _blum_prime(bits // 2)
        while math.gcd(p - 1, q - 1) != 2 or math.gcd(p * q, (p - 1) * (q - 1)) != 1:
            q = _blum_prime(bits // 2)
        return cls(p, q, -(_unit(p * q) ** 2) % (p * q))

    def __reduce__(self) -> tuple[Any, ...]:
        return _key_in_worker, (self.p, self.q, self.h)

    @property
    def n(self) -> int:
        return self.p * self.q

    @cached_property
    def _powers(self) -> list[list[list[Big]]]:
        """Modulo p² and modulo q², [i][d] is (hⁿ)^(d·256ⁱ): a power costs one product for each byte of a."""
        tables = []
        for square in (mpz(self.p) ** 2, mpz(self.q) ** 2):
            base = gmpy2.powmod(self.h, self.n, square)
            table = []
            for _ in range(math.ceil(self.n.bit_length() / 16)):
                *row, base = _small_powers(base, square, 257)
                table.append(row)
            tables.append(table)
        return tables


@lru_cache(maxsize=1)
def _key_in_worker(p: int, q: int, h: int) -> PrivateKey:
    """Unpickles a key in a pool's worker, which builds the key's 20 MB of powers once and is never sent them."""
    return PrivateKey(p, q, h)


def encrypt(key: PrivateKey, plaintexts: Iterable[int]) -> list[int]:
    """Only a key's owner encrypts in bulk, so the work is done modulo p² and q², at about half the cost."""
    n, p_square, q_square = mpz(key.n), mpz(key.p) ** 2, mpz(key.q) ** 2
    q_inverse = gmpy2.invert(q_square, p_square)
    p_table, q_table = key._powers
    ciphertexts = []
    for plaintext in plaintexts:
        at_p = at_q = 1 + plaintext % n * n
        for digit, p_row, q_row in zip(secrets.token_bytes(len(p_table)), p_table, q_table, strict=True):
            at_p = at_p * p_row[digit] % p_square
            at_q = at_q * q_row[digit] % q_square
        ciphertexts.append(int(at_q + (at_p - at_q) * q_inverse % p_square * q_square))
    return ciphertexts


def decrypt(key: PrivateKey, ciphertexts: Iterable[int]) -> list[int]:
    """Plaintexts from 0 to n − 1."""
    p, q = mpz(key.p), mpz(key.q)
    p_inverse, q_inverse = gmpy2.invert(p, q), gmpy2.invert(q, p)
    plaintexts = []
    for ciphertext in ciphertexts:
        # c^(p−1) = 1 + m·(p−1)·n modulo p², and so its quotient by p is −m·q modulo p.
        at_p = -(gmpy2.powmod(ciphertext, p - 1, p * p) // p) * q_inverse % p
        at_q = -(gmpy2.powmod(ciphertext, q - 1, q * q) // q) * p_inverse % q
        plaintexts.append(int(at_q + (at_p - at_q) * q_inverse % p * q))
    return plaintexts


def weighted_sums(n: int, ciphertexts: Sequence[int], weights: NDArray[Any]) -> list[int]:
    """For each column of `weights`, a ciphertext of Σ weights[i]·plaintext[i].

    The results' randomness depends on the weights: use `add_rerandomized` before the key's owner sees them.
    """
    square = mpz(n) ** 2
    bases = [mpz(ciphertext) for ciphertext in ciphertexts]
    total = mpz(1)
    for base in bases:
        total = total * base % square
    # With few ciphertexts and many columns, tables of their powers cost less than buckets for each column.
    tabled = len(bases) <= TABLED_BASES_MAX and weights.shape[1] > 2
    powers = [_small_powers(base, square, 1 << WINDOW_BITS) for base in bases] if tabled else []
    sums = []
    for column in weights.T:
        # Shifting the weights to start at zero takes one inverse for the column, not one for each row.
        lowest = int(column.min(initial=0))
        if tabled:
            shifted = _product_from_tables(powers, (column - lowest).tolist(), square)
        else:
            shifted = _product_of_powers(bases, column - lowest, square)
        sums.append(int(shifted * gmpy2.powmod(total, lowest, square) % square))
    return sums


def pack(n: int, ciphertexts: Sequence[int], slot_bits: int) -> list[int]:
    """Puts many small plaintexts side by side in few ciphertexts. Each must be under 2^(slot_bits − 1)."""
    square, slots = mpz(n) ** 2, slots_in(n, slot_bits)
    packed = []
    for start in range(0, len(ciphertexts), slots):
        value = mpz(1)
        for ciphertext in reversed(ciphertexts[start : start + slots]):
            value = gmpy2.powmod(value, 1 << slot_bits, square) * ciphertext % square
        packed.append(int(value))
    return packed


def pack_plain(n: int, values: Sequence[int], slot_bits: int) -> list[int]:
    """What `pack` does, to plaintexts."""
    slots = slots_in(n, slot_bits)
    return [
        sum(value << (index * slot_bits) for index, value in enumerate(values[start : start + slots]))
        for start in range(0, len(values), slots)
    ]


def unpack(n: int, plaintexts: Iterable[int], slot_bits: int, count: int) -> list[int]:
    """The `count` signed values that `pack` put side by side."""
    half = 1 << (slot_bits - 1)
    values = []
    for plaintext in plaintexts:
        rest = (plaintext + n // 2) % n - n // 2
        for _ in range(slots_in(n, slot_bits)):
            rest, slot = divmod(rest + half, 2 * half)
            values.append(slot - half)
    return values[:count]


def add_rerandomized(n: int, ciphertexts: Iterable[int], plaintexts: Iterable[int]) -> list[int]:
    """Adds a plaintext to each ciphertext, and re-randomizes it.

    The key's owner can recover a ciphertext's randomness as well as its plaintext. So this uses a uniform
    rⁿ, never the short fixed-base kind, and the result shows nothing of how it was computed.
    """
    square = mpz(n) ** 2
    return [
        int(ciphertext * (1 + plaintext * n) * gmpy2.powmod(_unit(n), n, square) % square)
        for ciphertext, plaintext in zip(ciphertexts, plaintexts, strict=True)
    ]


def _small_powers(base: Big, modulus: Big, count: int) -> list[Big]:
    powers = [mpz(1)]
    for _ in range(1, count):
        powers.append(powers[-1] * base % modulus)
    return powers


def _product_from_tables(powers: Sequence[Sequence[Big]], exponents: Sequence[int], modulus: Big) -> Big:
    """Straus's method: all the bases share one chain of squarings."""
    result = mpz(1)
    for shift in reversed(range(0, max(exponents, default=0).bit_length(), WINDOW_BITS)):
        for _ in range(WINDOW_BITS):
            result = result * result % modulus
        for table, exponent in zip(powers, exponents, strict=True):
            if digit := (exponent >> shift) % (1 << WINDOW_BITS):
                result = result * table[digit] % modulus
    return result


def _product_of_powers(bases: Sequence[Big], exponents: NDArray[Any], modulus: Big) -> Big:
    """Pippenger's bucket method: about one product for each base and window of the exponents."""
    bits = int(exponents.max(initial=0)).bit_length()
    width = min(range(1, 17), key=lambda width: math.ceil(bits / width) * (len(bases) + 2**width))
    result = one = mpz(1)
    for shift in reversed(range(0, bits, width)):
        buckets = [one] * (1 << width)
        for base, digit in zip(bases, ((exponents >> shift) % (1 << width)).tolist(), strict=True):
            if digit:
                buckets[digit] = buckets[digit] * base % modulus
        result = gmpy2.powmod(result, 1 << width, modulus)
        running = one
        for bucket in reversed(buckets[1:]):
            running = running * bucket % modulus
            result = result * running % modulus
    return result


def slots_in(n: int, slot_bits: int) -> int:
    return (n.bit_length() - 2) // slot_bits  # Two spare bits keep a signed value within ±n/2.


def _blum_prime(bits: int) -> int:
    """A prime that is 3 modulo 4. Its top two bits are set, so that n has exactly the length asked for."""
    while True:
        candidate = secrets.randbits(bits) | 3 << (bits - 2) | 3
        if gmpy2.is_prime(candidate, 30):
            return candidate


def _unit(n: int) -> int:
    while math.gcd(value := secrets.randbelow(n), n) != 1:
        pass
    return value
