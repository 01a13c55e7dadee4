"""Complete a build whose tests have failed, so that the result equals that of a clean build.

    command         makes the `eb` command line, from the configuration of the failed build
    hooks           the hooks file that this command line names; the files below run inside that `eb`
    reuse           goes back to the latest valid checkpoint, and skips what was installed by then
    module_changes  decides whether a changed module can have gone into what is installed
    guard           lets nothing be installed unless the tests have passed

What a failed build saves for this is in `eb_testdeps.eb.build.failed`.
"""
