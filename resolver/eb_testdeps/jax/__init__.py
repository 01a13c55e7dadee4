"""All that the library knows of jax. The rest of it sees this only as the fields of a `Profile`.

`knowledge` has the hints, variables and source-only modules, and `backend` says where jax computes. `observer` and
`probe` are what that runs in the tests' Python. The GPU exports stand in the easyblock, `easyblocks/jax.py`.
"""
