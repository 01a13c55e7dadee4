"""Everything that the library knows about jax. The other packages see it only as the fields of a `Profile`.

    profile     fills in those fields; the only module that other packages import
    knowledge   jax's variables and marks, the modules that its wheel leaves out, and hints for its errors
    backend     checks that a GPU build of jax computes on the GPU
    probe       a script that tries a first computation, before the tests
    observer    runs in the test processes, and reports the backend that they use

The variables that are exported for jax's GPU tests are in `easyblocks/jax.py`.
"""
