"""The Merkle tree of RFC 9162, section 2.1, which only ever grows at its right edge.

A subtree here is a complete one: it has 2**height leaves, and begins at a multiple of that number. Any range of leaves
is made of a few subtrees, so their hashes can stand in for it. That gives both of the RFC's proofs. To prove that some
leaves are included, give them in order, with subtrees for the ranges around them. To prove that two sizes are
consistent, let no subtree reach across the smaller size, and take the root at each.
"""

from collections.abc import Iterator
from functools import reduce
from hashlib import sha256
from typing import NamedTuple

MAX_HEIGHT = 62


class Subtree(NamedTuple):
    height: int
    hash: bytes


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The fewest subtrees that make up the leaves from `start` to before `end`: each one's height and last leaf."""
    while start < end:
        height = (end - start).bit_length() - 1
        if start:
            height = min(height, (start & -start).bit_length() - 1)
        start += 1 << height
        yield height, start - 1


class Frontier:
    """The right edge of a tree, which is all that it takes to extend the tree and to work out its root."""

    def __init__(self) -> None:
        self.size = 0
        self._hashes: list[bytes] = []  # of `subtrees(0, size)`

    def takes(self, height: int) -> bool:
        """Whether a subtree of this height can come next."""
        return 0 <= height <= MAX_HEIGHT and self.size % (1 << height) == 0

    def add(self, height: int, hash_: bytes) -> list[bytes]:
        """Append a subtree that it `takes`. Returns the hashes of the higher ones that this completes, lowest first."""
        completed, place = [], self.size >> height
        while place & 1:
            completed.append(hash_ := node_hash(self._hashes.pop(), hash_))
            place >>= 1
        self._hashes.append(hash_)
        self.size += 1 << height
        return completed

    def root(self) -> bytes:
        if not self._hashes:
            return sha256().digest()
        return reduce(lambda right, left: node_hash(left, right), reversed(self._hashes))
