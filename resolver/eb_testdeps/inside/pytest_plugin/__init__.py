"""The two pytest plugins: one that records a test run, and one that only collects, for the check before the run.

start              the main function of a pytest call that eb-testdeps has composed
entry              the entry point of the recording plugin
recorder           its hooks, which write the ledger
selection          gives tests their ids, and decides which of them run in this process
options            what `--deselect`, `-k`, `-m` and `--ignore` have matched
reports            turns pytest's reports into one result for each test
exit_status        what has made a session fail, apart from failed tests
workers            gives each xdist worker its GPU and cores
missing_packages   stops before the first test if collection shows that a package is missing
build              makes pytest import the installed build, and reports what came from the source tree
collect_only       the plugin for the check
"""
