"""Changes to an easyconfig's text that keep all else as its author wrote it.

`document` holds the edits, `literals` writes values, and `items` edits a list or a dictionary. `dependencies` and
`parameters` change those.

`convert` rewrites a test command: `places` finds its parameters and the variables behind them, `reasons` the comments
on its tests, and `deselects` and `coverage` say what would change in meaning.

`lessons` turns the `failures` of runs into `changes`, for `update`, with `rule_lessons` and `dependency_lessons`.
`machines` decides for which a rule is.
"""
