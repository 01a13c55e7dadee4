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

EasyBuild does not say which of its interfaces are public. These go beyond what its own easyblocks use:

    hooks                    wrappers around `EasyBlock.run_all_steps`, `run_step` and `_test_step`
    config                   `set_up_configuration(testing=True)`, and --fetch to do without a module tool
    easyconfig/              the parser's constants and alternative parameter names; `EasyConfig.unknown_keys`
    build/step               PythonPackage's test step, with `testcmd` and `testinstall` changed, to install for tests
    build/stock_easyblocks   wrappers around an easyblock's `test_step` and the methods that install it
    build/own_step           a wrapper around `report_test_failure`; that `run_shell_cmd` calls `subprocess.Popen`
    build/site_hooks         `run_hook`, and the dictionary that `load_hooks` keeps
    build/records            a wrapper around `close_log`
    build/test_reports       in `easybuild.tools.testing`, the lists of secrets, and wrappers around
                             `create_test_report`, `create_gist` and `post_comment_in_issue`
    build/jobs               `ORIG_OS_ENVIRON`
    build/parts              `ext_instances` and `comp_instances`
    build/failed/            `make_module_step(fake=True)` during an extension; `build_option('command_line')`;
                             the variable EB_BWRAP_CMD
    installed/own_commands   a dry run of an easyblock, with `PythonPackage.test_step` replaced
    finish/                  wrappers around `run_all_steps`, `run_step`, `skip_step` and `install_all_extensions`
"""

from easybuild.tools.version import VERSION

from eb_testdeps.support.errors import InputError

if str(VERSION).partition('.')[0] != '5':
    raise InputError(f'EasyBuild {VERSION} is not supported; eb-testdeps needs EasyBuild 5')
