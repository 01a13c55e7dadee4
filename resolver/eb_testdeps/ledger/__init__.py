"""The accounting: from the events of the pytest processes to one outcome for each test, and a verdict.

`files` reads the events into the types of `model`. All else is pure: `calls` takes each pytest call by itself,
`outcomes` and `faults` say what became of its tests and of the call, `account` puts that into a record, and `verdict`
judges the record.
"""
