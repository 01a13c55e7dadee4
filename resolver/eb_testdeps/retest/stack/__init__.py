"""Test a stack, which is many installed modules, with one command; and read the results.

`plan`      lays out the output folder, with a subfolder and a record for each package
`local`     tests the packages on this machine, each in a process of its own
`on_slurm`  hands the packages to a job array
`reading`   finds the latest run of each package in any folder
"""
