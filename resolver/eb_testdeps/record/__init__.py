"""The record of a run: one outcome for each test, the findings, and what the tests ran on.

`model` and `parts` have its types, and `schema.json` describes its file. `reading` loads one, and `store` says where
it lies. `causes` groups its tests and `skips` the skipped ones, `backends` sums up its processes, and
`comparison` sets several records side by side.
"""
