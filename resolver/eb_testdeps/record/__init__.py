"""The record of a test run: one outcome for each test, the findings, and what the tests ran on.

model        `Record`, `TestResult` and `RuleResult`
parts        the dictionaries inside a record, such as its `environment`
diagnosis    what `eb-testdeps triage` adds to a record
store        reading, saving and finding record files
causes       tests grouped by their message
skips        skipped tests grouped by what they need
comparison   several runs side by side, for `eb-testdeps compare`
stack        the runs of many modules, for `eb-testdeps stack`

`schema.json` describes the file. `make docs` writes it from the first three modules.
"""
