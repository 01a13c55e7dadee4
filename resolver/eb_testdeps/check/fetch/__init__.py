"""Get packages from the index that pip is configured for. Only `check --fix --fetch` does that.

- `index` lists and downloads a package's files. It asks `pip_worker`, which runs in a process of its own.
- `resolve` has resolvelib choose the versions of the packages that a toolchain generation lacks.

No code of a downloaded package runs.
"""
