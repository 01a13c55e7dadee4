"""The `eb-testdeps` command.

`main` finds the subcommand. Each subcommand is a file with `add_arguments` and `run`, whose docstring is its --help. It
parses its options, calls the library, prints, and returns the exit status. `common` has what several of them share.
"""
