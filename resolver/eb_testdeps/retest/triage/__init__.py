"""Find out why each failed test of a run fails, by running it again under other conditions.

`session`       takes the failures in turn, within the time budget
`diagnose`      decides what to try for one failure, and what the results show
`tries`         counts and remembers the tries of one failure
`runner`        runs one try
`history`       tells from the ledger which tests ran before a failure, and beside it
`variables`     lists the environment variables to suspect
`alternatives`  lists the installed modules that might fix a failure
`search`        narrows down a list of suspects by bisection
"""
