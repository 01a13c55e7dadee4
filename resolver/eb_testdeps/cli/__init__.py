"""The `eb-testdeps` command: one file a subcommand."""
