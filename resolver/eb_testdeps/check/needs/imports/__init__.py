"""The imports of a source tree, found by reading it.

One file at a time:

- `outline` turns Python source into a tree of statements, once `strings` has masked its strings and comments.
- `scan` finds the imports in that tree, and says of each whether the file can do without it.
- `sources` scans files on demand, and caches the results.

Across files:

- `graph` follows the imports from the files that pytest collects to the packages outside the project.
- `locator` finds the project's file that an import leads to.
- `conditions` decides a condition around an import, such as one on Python's version.
- `doubts` says why a required import may succeed although no module provides it.
"""
