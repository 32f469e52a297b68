"""
Arithmetic in prime fields of about 2^49, on arrays of int64.

A number has one row for each field of a tower, in which each prime is twice the one before plus
one. The squares of a field therefore form a group whose order is the previous prime, and `exp2`
maps sums in one row to products in the next (Wu et al., "Mirage", OSDI 2025).
"""

import zlib
from random import Random

import numpy as np

from ..trace.graph import Array

MOST_LEVELS = 3
HASH_BITS = 47
"""Every hash is below the smallest prime."""
_WINDOW = 13
_FEW = 32
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def _is_prime(number: int) -> bool:
    """Run Miller and Rabin's test, with bases that decide every number below 2^64."""
    twos = (number - 1 & 1 - number).bit_length() - 1
    for base in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37):
        x = pow(base, number - 1 >> twos, number)
        if x != 1 and all(pow(x, 1 << n, number) != number - 1 for n in range(twos)):
            return False
    return True


def _chain_of_primes(random: Random) -> list[int]:
    while True:
        first = random.randrange(1 << HASH_BITS, 2 << HASH_BITS) // 30 * 30 + 29
        chain = [(first + 1 << level) - 1 for level in range(MOST_LEVELS)]
        if all(map(_is_prime, chain)):
            return chain


def _scrambled(state: Array) -> Array:
    """Apply SplitMix64's finaliser in place."""
    for multiplier in _MULTIPLIERS:
        state ^= state >> np.uint64(30)
        state *= multiplier
    return state


class Fields:
    """A tower of fields and a family of hashes, both chosen at random by `seed`."""

    def __init__(self, seed: int, levels: int = 1):
        random = Random(seed)
        self.levels = levels
        self.primes = _chain_of_primes(random)[-levels:]
        self._p = np.array(self.primes)[:, None]
        self._reciprocal = 1 / self._p
        self._key = random.getrandbits(63)
        self._bases = [random.randrange(2, p) ** 2 % p for p in self.primes]
        self._tables: dict[int, Array] = {}

    def digest(self, name: str, *parts: Array | int) -> Array:
        """Hash a name and arrays of 64-bit integers together, element by element."""
        state = np.array([self._key + zlib.crc32(name.encode())], np.uint64)
        state = _scrambled(state)
        for part in parts:
            state = _scrambled(state + np.asarray(part, np.int64).view(np.uint64))
        return (state >> np.uint64(64 - HASH_BITS)).view(np.int64)

    def symbol(self, name: str, *parts: Array | int) -> Array:
        """Return the value of a function of which nothing is known."""
        return self.everywhere(self.digest(name, *parts))

    def everywhere(self, small: Array) -> Array:
        """Return numbers below every prime, in all fields."""
        return small[None] if self.levels == 1 else np.repeat(small[None], self.levels, axis=0)

    def integers(self, values: Array | int) -> Array:
        return np.atleast_1d(values) % self._p

    def floats(self, values: Array) -> Array:
        """Return the exact values of finite floats."""
        fractions, exponents = np.frexp(values)
        distinct, which = np.unique(exponents - 53, return_inverse=True)
        scales = np.array([[pow(2, e, p) for e in distinct.tolist()] for p in self.primes])
        return self.mul(self.integers(np.ldexp(fractions, 53).astype(np.int64)), scales[:, which])

    def _wrapped(self, values: Array) -> Array:
        values += values >> 63 & self._p
        return values

    def add(self, a: Array, b: Array) -> Array:
        return self._wrapped(a + b - self._p)

    def sub(self, a: Array, b: Array) -> Array:
        return self._wrapped(a - b)

    def neg(self, a: Array) -> Array:
        return self._wrapped(-a)

    def mul(self, a: Array, b: Array) -> Array:
        # Floats give the quotient to within one, and so the remainder is exact modulo 2^64.
        quotient = (a * self._reciprocal * b + 0.5).astype(np.int64)
        return self._wrapped(a * b - quotient * self._p)

    def halved(self, a: Array) -> Array:
        return a + (a & 1) * self._p >> 1

    def choose(self, predicates: Array, a: Array, b: Array) -> Array:
        """Return `a` where the predicate is one and `b` where it is zero, as a polynomial."""
        return self.add(b, self.mul(predicates, self.sub(a, b)))

    def matmul(self, a: Array, b: Array) -> Array:
        """Multiply `[level, batch, m, k]` by `[level, batch, k, n]`, for k up to 256."""
        p = self._p[:, :, None, None]
        quotient = (a / p @ b.astype(np.float64)).astype(np.int64)
        return ((a @ b - quotient * p) % p).reshape(self.levels, -1)

    def sums(self, a: Array, starts: Array) -> Array:
        """Return the sums of the runs that begin at `starts`."""
        high, low = (np.add.reduceat(x, starts, axis=1) % self._p for x in (a >> 25, a % 2**25))
        return self.add(self.mul(high, self.integers(2**25)), low)

    def inverse(self, a: Array) -> Array:
        """Invert numbers that are not zero, with three products for each (Montgomery's trick)."""
        count = a.shape[1]
        if count <= _FEW:
            rows = zip(a.tolist(), self.primes, strict=True)
            return np.array([[pow(x, -1, p) for x in row] for row, p in rows], np.int64)
        left, right = np.split(np.pad(a, ((0, 0), (0, count % 2)), constant_values=1), 2, axis=1)
        both = self.inverse(self.mul(left, right))
        return np.hstack((self.mul(both, right), self.mul(both, left)))[:, :count]

    def exp2(self, a: Array) -> Array:
        """Return a homomorphism from sums to products; in the first field, only a hash."""
        exponents, rows = np.roll(a, 1, axis=0), np.arange(self.levels)[:, None]
        found = self.integers(1)
        for shift in range(0, 4 * _WINDOW, _WINDOW):
            digits = exponents >> shift & (1 << _WINDOW) - 1
            found = self.mul(found, self._powers(shift)[rows, digits])
        found[0] = np.where(a[-1] == 0, 1, self.digest("ex2", a[-1]))
        return found

    def _powers(self, shift: int) -> Array:
        """Return the bases to the power of each digit, shifted left."""
        if shift in self._tables:
            return self._tables[shift]
        table = self.integers(1)
        for bit in range(shift, shift + _WINDOW):
            factors = [[pow(g, 1 << bit, p)] for g, p in zip(self._bases, self.primes, strict=True)]
            table = np.hstack((table, self.mul(table, np.array(factors))))
        return self._tables.setdefault(shift, table)
