"""All that the library knows of jax. The rest of it sees this only as the fields of a `Profile`.

`profile` fills in those fields, from the facts in `knowledge` and from `backend`, which says where jax computes.
`observer` and `probe` are what that runs in the tests' Python. The GPU exports stand in `easyblocks/jax.py`.
"""
