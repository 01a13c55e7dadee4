"""Save a build whose tests have failed, so that `test`, `triage` and `finish` can go on with it.

    store          `FailedBuild`, which says where the files of such a build are; saving and finding one
    built_source   the files that the build has made inside its source tree
    configuration  the options that `eb` ran with
    ingredients    the sources, easyblocks and modules that went into the part of a bundle that is installed
    parameters     which easyconfig parameters affect the installation, and which only the tests
    checkpoints    the points in a bundle's build to which `finish` can go back
    listing        lists a folder's files, to detect and undo later changes

Several dataclasses here are stored as JSON, which later releases must read. So their fields keep their names.
"""
