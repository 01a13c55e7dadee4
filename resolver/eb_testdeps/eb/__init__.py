"""The only part of the library that imports EasyBuild."""

from easybuild.tools.version import VERSION

from eb_testdeps.errors import InputError

if str(VERSION).partition('.')[0] != '5':
    raise InputError(f'EasyBuild {VERSION} is not supported; eb-testdeps needs EasyBuild 5')
