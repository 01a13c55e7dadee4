"""The code that runs inside `eb`.

early_check         checks the tests' requirements before anything is built
installation_check  does the same for building and installing the packages
step                the test step that we run: that of our easyblocks, and in place of PythonPackage's
own_step            counts the tests that an easyblock runs in a test step of its own
base_step           what those two steps share
sanity_check        counts the tests that the sanity check runs
failure_cause       adds the cause and the fix to the error of a step other than the tests
stock_easyblocks    gives one of the two steps to each easyblock that is not ours
parts               lists the easyblocks of a build: the master, its components and its extensions
jobs                makes the `Job` for a package's tests, in a build and outside one
console             prints and logs as EasyBuild does
site_hooks          calls the site's `run_shell_cmd` hooks, and adds ours
records             stores records beside the log, and in the installation
test_reports        adds our verdicts to EasyBuild's test report, and to its comment on a pull request
failed/             saves a build whose tests have failed, for `test`, `triage` and `finish`
"""
