"""The code that runs inside the tests' Python (3.8 or newer), with only the standard library and pytest.

`copying` puts this package into a private folder, so that nothing else of eb-testdeps gets onto the tests' import path.

The ways in:

    sitecustomize    imported by every Python that a test command starts
    pytest_plugin/   selects and records the tests of a pytest call
    unittest_hook/   selects and records the tests of a unittest run
    probe            a script that reports what is installed and importable

Imported by the rest of the library too:

    protocol         the plan that goes into a test process, and the events that come out of it
    choice           which tests a process is to run: selections, shards and samples
    ids              how test ids name their files
    rule_paths       which tests and files a rule such as one of `deselected_tests` names
    finder           makes Python import the installed build in place of the source tree

Shared by the pytest plugin and the unittest hook:

    writer           appends events to the ledger
    results          a test's outcome, with its shortened message and traceback
    process          identifies the running process and its ancestors
    environment      hides our environment variables, and notices changes to the others
    observation      the variables, package version and backend that the tests see
    crash_capture    saves the stack and stderr of a dying process
    changed_files    tells a retry from a call that reads changed files
    scripts          notices a test script that dies before its first test

These rest on private interfaces or patches. If one fails, that costs a detail or our count, but never a test's result:

    crash_capture    the file behind pytest's capture of stderr; a wrapper around `os._exit`, except in report mode
    changed_files    an audit hook for `open`, only in a call that follows a failed one
    finder           a finder at the front of `sys.meta_path`
    pytest_plugin/   execnet's process handle, for a dead worker's signal; the name of the function that deselects a
                     test; a descriptor on `Session`, to see who sets the exit status; pytest-cov's early copy of the
                     options; xdist's phase `???` and its plugin name `dsession`; the cache key `cache/lastfailed`
    unittest_hook/   wrappers around `TestProgram.__init__`, `TextTestRunner.run`, `TestSuite.run`,
                     `TestLoader.loadTestsFromName` and a result's methods; a suite's `_tests`
"""
