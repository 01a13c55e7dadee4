"""Starts and watches the tests.

`step` takes a `job` from its check to its record, and `profile` is what a project adds to that. `as_command`,
`environment` and `circumstances` prepare it, and `machine/` says what the node offers. `backend` sees to it that the
tests use the GPU, and `gpu_proof` tries that without them.

For composed runs, `groups` sets up each group after the `prelude`, and `composed` starts pytest as often as it takes.
`plugin` gets our plugin into it. `supervisor` runs each command in a `shell`, with a `watch` over its processes, a
`tally` of its tests, which looks for a `common_cause`, and `progress` for the user; `reaper` ends whatever is left.
The `onlooker` counts the tests of commands that it does not start. `shortfall` is what a found suite lacks.
"""
