"""Edit an easyconfig's text, and leave everything else in it as its author wrote it.

The text:
    document              the file with its syntax tree, its comments and the pending edits
    literals              formats values as Python source
    items                 edits the items of a list or a dictionary
    definitions           finds where a parameter is set, and the local variables that go into it
    dependencies          edits `dependencies` and `builddependencies`
    extensions            edits `exts_list`
    parameters            edits the test parameters
    reasons               finds the comment that says why a test is left out
    strings               inserts text into string literals
    command_edits         lists the edits that may add to a test command, or take from it

For `eb-testdeps convert`:
    convert               replaces `runtest` with our parameters
    convert_caveats       the pytest options that behave differently afterwards

For `eb-testdeps update`:
    changes               the changes that can be proposed
    failures              the failures in some runs, and the machines on which they happen
    proposals             chooses the changes for those runs, with `rule_proposals` and `dependency_proposals`
    exclusion             the pytest options that leave out exactly some tests
    pytest_calls          which calls of a command run a test, and how a call names one
    first_tests           the changes that give tests to an easyconfig that has none
"""
