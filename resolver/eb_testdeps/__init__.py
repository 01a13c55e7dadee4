"""Check a project's test requirements against EasyBuild's modules, run its tests, and account for each one."""

__version__ = '0.1.0'
