"""The format of snapshots: a root, and trees of pages that hold the large maps. See docs/internals/snapshots.md."""
