"""The only part of the library that imports EasyBuild.

Each of these imports only those above it:

    config          sets up EasyBuild for our commands
    easyconfig/     reads easyconfigs, the robot path, and a site's installed modules
    build/          runs inside `eb`: the early check, the test steps, and what a failed build leaves behind
    installed/      makes an installed module or a failed build ready to be tested
    commands/       the work of those commands that need EasyBuild
    finish/         `eb-testdeps finish`, which completes a failed build
    hooks           the EasyBuild hooks, for easyconfigs that do not use our easyblocks
    entrypoints     registers those hooks for `eb --use-entrypoints`
    for_easyblocks  the names that our easyblocks import

The code calls easyblock instances what EasyBuild does: `master` is that of the whole build, and `ext` that of an
extension. An `easyblock` may be either, or that of a bundle's component.
"""

from easybuild.tools.version import VERSION

from eb_testdeps.support.errors import InputError

if str(VERSION).partition('.')[0] != '5':
    raise InputError(f'EasyBuild {VERSION} is not supported; eb-testdeps needs EasyBuild 5')
