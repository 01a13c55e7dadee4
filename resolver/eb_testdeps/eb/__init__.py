"""The only part of the library that imports EasyBuild.

An easyconfig: `easyconfig` has the type, and `targets` its Python packages. `reading`, `shape` and `easyblocks` are
behind it; `sources`, `lookups`, `robot` and `catalogue` find its files, its dependencies and the fixes.

In a build: `early` checks before it, and `step` is the test step, with `parameters`, `testinstall`, `console`,
`shell_hooks`, `secrets` and `records`. `own_step` counts what an easyblock runs in a test step of its own; `reporting`
is what the two share. `hooks` and `entrypoints` reach the easyconfigs that do not use our easyblocks, and `adoption`
gives those one of the two steps.

For the commands: `config` sets up EasyBuild; then `paper`, `untested`, `providers`, `conversion`, `installed`, `stack`,
`doctor` and the `audit_` files each do one command's work, with `site` for the installed modules. `subjects` finds what
`installed` is to test, with `edited` for changed dependencies. `own_commands` says what it runs in place of an
easyblock's own step, and `found` and `helpers` what it runs where there is no command. `jobs`, `toolkits` and `kept`,
which is what a failed build leaves, serve both `step` and `installed`. `built_files` and `listing` tell what such a
build has made, and `multi_deps` which versions to test. `update` makes its edits through `changing`, and the package
`finish` completes a failed build.
"""

from easybuild.tools.version import VERSION

from eb_testdeps.support.errors import InputError

if str(VERSION).partition('.')[0] != '5':
    raise InputError(f'EasyBuild {VERSION} is not supported; eb-testdeps needs EasyBuild 5')
