"""The work of the commands that need EasyBuild. `cli/` parses their options, and prints their results.

check_easyconfig   `check EASYCONFIG`, with `check_installation` for all but the tests
complete           `check --fix`, which edits a `draft`
new_extensions     the entries that `--fetch` adds to `exts_list`
source_entries     the file names, checksums and versions that `--fetch` writes
audit_tree         `audit` of many easyconfigs, with `audit_easyconfig` for each one
audit_modules      `audit --installed`
convert            `convert`
update             `update`, with `editor` to make and verify each change
parameter_editor   the editor for an easyconfig that uses our easyblocks
stock_editor       the editor for any other, with `first_runtest` for one without tests
stack_run          `test --all` and `test --dependents`
provides           `provides`
doctor             `doctor`
"""
