"""Testing many installed modules by one command, and reading their runs.

`plan` lays out a folder with a place for each package. `pool` tests those here, each in a process that `one` fills, and
`on_slurm` hands them to a job array. `reading` finds the runs in any folder.
"""
