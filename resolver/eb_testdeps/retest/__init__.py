"""Testing outside a build, and putting its results together.

`request` says what to test, `here` runs it on this machine, and `on_slurm` as a job array; `slurm` talks to Slurm.
`narrowing` fits a job to the request: `shards` splits a suite by its `suite_files`, and `resume` takes over from an
earlier run. `left_out` clears the failures that only a part has. `runs` opens a run wherever it lies, and `merge` joins
its shards. `triage` finds out why failures fail.
`found` is the suite of a package without a test command, `stack` tests many modules, and `later` remembers runs.
"""
