"""Tests that were skipped because another had failed, as under pytest-dependency or pytest's `incremental` recipe.

If a retry undoes that failure, they are still to run. All that shows this is the failed test's name in their reason.
"""

from __future__ import annotations

import re
from collections.abc import Mapping


def function_of(test: str) -> str:
    """The name of a test's function."""
    return test.partition('[')[0].rpartition('::')[2]


def blocker_of(test: str, outcome: str, reason: str, failed: Mapping[str, str]) -> str | None:
    """The failed test that has kept this one from running, or None. `failed` has their ids by their functions."""
    if not failed or outcome not in ('skipped', 'xfailed'):
        return None
    named = (word for word in re.findall(r'\w+', reason) if word != function_of(test))
    return next((failed[word] for word in named if word in failed), None)


def why_blocked(blocker: str) -> str:
    """The reason why such a test counts as not run."""
    return f'they were skipped only because {blocker} had failed at first'
