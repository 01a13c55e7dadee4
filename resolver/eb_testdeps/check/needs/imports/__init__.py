"""The imports of a source tree, found by reading it."""
