"""Compare what a project's tests need (`needs/`) with the packages that are available (`supply/`).

`installing/` does the same for what building and installing the project needs, and `fetch/` gets what is missing.

The entry points:

checks           the three kinds of check: from easyconfigs alone, before the build, and just before the tests
source           `eb-testdeps check SOURCE`

Reading the source only suggests that an import will fail. These files decide whether that is an error:

collect          repeats one pytest call as far as its collection
confirm          tests the suspect imports against that collection
full_collection  collects everything, for a check that no test run follows
evidence         what counts as proof before the build, when pytest cannot be asked

The findings:

compare          packages that are missing, broken or of the wrong version
transitive       the requirements of those packages
shadowing        packages that are available in several versions
versions         a package that is installed under another version than its easyconfig's
missing_paths    deselected or ignored files that the source does not have
waivers          applies `waived_requirements`

The fixes:

fixes            chooses the dependency to add
porting          ports an older easyconfig, if the toolchain generation has none
error_fixes      the fix for an error message that names a missing module or plugin
worth_loading    the packages to load modules for, if no easyconfig lists the test dependencies
"""
