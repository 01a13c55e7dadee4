"""Records the tests of unittest, which has no plugins.

entry        when imported, wraps the methods that start a unittest run
recorder     writes one such run to the ledger as a session
cases        gives the tests of a suite their ids, and removes those that are not to run
listener     follows the runner's result object, and records each test's outcome
tracebacks   turns an exception or a traceback into a result
"""
