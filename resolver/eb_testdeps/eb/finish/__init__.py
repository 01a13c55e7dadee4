"""Complete a build that has failed in an extension's tests, and keep what it had installed by then.

When the tests fail, `ingredients` notes what has gone into that part, with a `listing` of its files. `command` holds
the easyconfig's `edits` against it, and starts `eb` with `hooks`. There, `keeping` checks the other ingredients, asks
`swaps` whether a changed module was only for the tests, and leaves out the steps that are done.
"""
