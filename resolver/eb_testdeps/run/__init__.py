"""Start the tests and watch them. The way in is `step.run_job`.

Before the tests:
    job.py                what a test step is given
    step.py               takes a job from the check of its requirements to its record
    as_command.py         the easyconfig's tests as one shell command, which the check reads
    environment.py        the environment variables of the tests
    first_record.py       what a record says before any test has run
    missing_packages.py   leaves out the tests that lack a package, where that is allowed
    machine/              the job's GPUs, cores and memory, and the number of workers
    backend.py            makes sure that the tests of a GPU build use the GPU
    gpu_doctor.py         tries the GPUs without any tests, for `doctor --gpu`

The commands:
    launch.py             one command to run, and what all commands of a test step share
    groups.py             sets up `test_paths` and each of `test_groups`
    group_runner.py       starts pytest for one group, as often as it takes
    plugin.py             gets our plugin into pytest, and our hook into unittest

While a command runs:
    supervisor.py         runs each command to its end
    shell.py              its bash process
    watch.py              follows its test processes in the ledger
    timeouts.py           ends the tests that hang
    tally.py              counts outcomes, and gives up when nearly all tests fail
    progress.py           the progress bar
    testinstall.py        warns if the tests have not imported their temporary installation
    reaper.py             ends the processes that are left
    external_commands.py  counts the tests of commands that an easyblock starts itself
"""
