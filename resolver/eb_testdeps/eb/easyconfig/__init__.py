"""Easyconfigs, as the rest of the library sees them.

One easyconfig:
    model        `Easyconfig`, the class to start from
    reading      gets the parameters out of a file, and `validation` checks their types
    targets      the Python packages that an easyconfig installs, each with its test parameters
    parameters   the test parameters in EasyBuild's `EasyConfig`
    easyblocks   the class of an easyblock, and what its test step does
    sources      finds, unpacks and patches a package's source
    own_packages what the sources of an easyconfig's packages require, and how it installs each
    differences  what was edited since the module was built
    multi_deps   the iterations of a build with `multi_deps`

Many easyconfigs:
    robot        the robot path, and the index of its Python packages
    lookups      finds the easyconfigs of an easyconfig's dependencies
    real_names   the names under which pip knows a dependency's packages
    catalogue    the toolchains and installed modules from which fixes are chosen
    site         the installed modules with their easyconfigs
"""
