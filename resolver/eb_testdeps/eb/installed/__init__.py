"""Make an installed module or a failed build ready to be tested, outside a build.

find               finds the package that a command line names, and its source
package            `InstalledPackage`, which loads the module and makes the job for its tests
own_commands       the test command of a package whose easyblock has its own test step
without_command    looks for a suite in a package whose easyconfig has no test command
test_dependencies  chooses the installed modules that such a suite needs
stack              chooses the packages for `test --all` and `test --dependents`
"""
