"""The check: what the tests need against what is there.

`check` has the three kinds of check, and `source` is the one for a command. `judge` makes the findings, with
`transitive`, `shadows`, `waivers` and `fixes`, which has `new_easyconfig` as its last resort. Before one of the
`suspects` becomes an error, `confirm` asks real pytest through `reproduce`, or the real command shows it. Before the
build, `evidence` doubts all that is not proven.

`version` looks at the software's own version, once that is installed, and `remedies` at an error of the tests
that names what is missing. `gone_files` finds rules whose file the source lacks.
"""
