"""Run a package's tests outside a build, and put the results together.

`request`      what `eb-testdeps test` is asked to do
`narrowing`    applies the request's options to a job
`found_suite`  finds the tests of a package whose easyconfig has no test command
`local`        runs the tests on this machine
`on_slurm`     runs the tests as a job array
`slurm`        calls sbatch, squeue and sacct
`suite_files`  lists a suite's test files without collecting them
`shards`       decides which shard runs which tests
`resume`       decides what a resumed run takes over, and what it runs again
`lead_in`      clears the failures that are only due to running a part of a file
`runs`         opens the record of a run, wherever it lies
`merge`        joins the records of a run's shards
`later_runs`   remembers where an installed module has been tested
`stack/`       tests many modules with one command
`triage/`      finds out why each failed test fails
"""
