"""Changes to an easyconfig's text that keep all else as its author wrote it.

`document` holds the edits, and `literals` writes values. `dependencies` is for `check --fix`. `convert` rewrites a
test command: `places` finds its parameters and the variables behind them, `reasons` the comments on its tests, and
`deselects` and `coverage` say what would change in meaning.
"""
