"""Finds the cause in the log of a build. Where our test step has run, that is the verdict which it has logged.

`lines` reads the log however it was saved, and `scan` picks out the `facts`. What spans several lines has a reader of
its own: `build_errors`, `crash`, `suites` and `unittest_output`.

`diagnosis` turns the facts into findings, with the help of `failures`, and of `without_tests` and `pip_errors` if no
test has failed. `recipe` tells what the test command exports and leaves out, and `drawing` shows both. `as_run` makes
a log something to compare.
"""
