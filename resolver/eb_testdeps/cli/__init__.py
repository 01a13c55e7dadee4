"""The `eb-testdeps` command. Each subcommand is a file that parses its options, calls the library, and prints."""
