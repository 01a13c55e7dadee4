"""Compare the version under which a package is installed with the one that its easyconfig states."""

from __future__ import annotations

from packaging.version import InvalidVersion, Version

from eb_testdeps.model.findings import WARNING, Code, Finding


def version_findings(name: str, stated: str | None, installed: str | None, fix: str | None) -> list[Finding]:
    """A warning if a package is installed under another version than its easyconfig states.

    A local part such as `+cuda` is ignored. `fix` is the `version_fix` of the package's profile; without one, the
    versions are not compared.
    """
    if not fix or not stated or not installed:
        return []
    try:
        if _public_version(installed) == _public_version(stated):
            return []
    except InvalidVersion:  # an easyconfig may name a commit
        return []
    message = f'{name} is installed as version {installed}, but its easyconfig says {stated}'
    return [Finding(Code.WRONG_VERSION, WARNING, message, name, fix=fix)]


def _public_version(version: str) -> Version:
    return Version(Version(version).public)
