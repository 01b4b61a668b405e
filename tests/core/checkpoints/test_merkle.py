"""The tree is held against the recursive definitions of RFC 9162, section 2.1, written out again here."""

from hashlib import sha256

from ledgerwork.core.checkpoints.merkle import Frontier, leaf_hash, subtrees

DATA = [b"leaf %d" % number for number in range(40)]


def split(size):
    return 1 << (size - 1).bit_length() - 1


def tree_hash(data):
    if len(data) < 2:
        return sha256(b"\0" + data[0] if data else b"").digest()
    return sha256(b"\1" + tree_hash(data[: split(len(data))]) + tree_hash(data[split(len(data)) :])).digest()


def hide(tree, start, end):
    for height, last in subtrees(start, end):
        assert tree.takes(height)
        tree.add(height, tree_hash(DATA[last + 1 - 2**height : last + 1]))


def test_each_size_has_the_rfcs_root_and_each_leaf_completes_its_subtrees():
    tree = Frontier()
    for size, data in enumerate(DATA, 1):
        assert tree.root() == tree_hash(DATA[: size - 1])
        heights = [height for height in range(1, 6) if size % 2**height == 0]
        assert tree.add(0, leaf_hash(data)) == [tree_hash(DATA[size - 2**height : size]) for height in heights]


def test_subtrees_prove_that_a_leaf_is_included_and_that_no_other_is():
    for size in range(1, len(DATA)):
        for place in range(size):
            for data in (DATA[place], b"other"):
                hide(tree := Frontier(), 0, place)
                tree.add(0, leaf_hash(data))
                hide(tree, place + 1, size)
                assert (tree.root() == tree_hash(DATA[:size])) == (data != b"other")


def test_subtrees_prove_that_two_sizes_are_consistent():
    for later in range(len(DATA)):
        for earlier in range(later + 1):
            hide(tree := Frontier(), 0, earlier)
            first = tree.root()
            hide(tree, earlier, later)
            assert (first, tree.root()) == (tree_hash(DATA[:earlier]), tree_hash(DATA[:later]))
            assert len([*subtrees(earlier, later)]) <= 2 * later.bit_length()


def test_a_subtree_begins_only_at_a_multiple_of_its_size():
    hide(tree := Frontier(), 0, 12)
    assert [height for height in (-1, 0, 1, 2, 3, 10**9) if tree.takes(height)] == [0, 1, 2]
