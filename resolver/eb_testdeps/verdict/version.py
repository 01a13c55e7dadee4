"""Whether a package has installed under the version that its easyconfig states."""

from __future__ import annotations

from packaging.version import InvalidVersion, Version

from eb_testdeps.model.findings import WARNING, Code, Finding


def version_findings(name: str, stated: str | None, installed: str | None, fix: str | None) -> list[Finding]:
    """A warning if they differ in more than a local part such as +cuda. `fix` is the profile's `version_fix`."""
    if not fix or not stated or not installed:
        return []
    try:
        if Version(Version(installed).public) == Version(Version(stated).public):
            return []
    except InvalidVersion:  # an easyconfig may name a commit
        return []
    message = f'{name} is installed as version {installed}, but its easyconfig says {stated}'
    return [Finding(Code.WRONG_VERSION, WARNING, message, name, fix=fix)]
