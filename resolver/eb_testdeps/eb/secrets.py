"""EasyBuild's own rules for what a test report must not show."""

from __future__ import annotations

import re

from easybuild.tools import testing
from easybuild.tools.config import build_option

#: For the first releases of EasyBuild 5, which have no list of their own.
_NAMES = ('KEY', 'SECRET', 'TOKEN', 'PASSWORD', 'AUTH', 'CREDENTIAL')


def is_secret(name: str, value: str) -> bool:
    words = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES', _NAMES)
    patterns = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX', ())
    site_filter = build_option('test_report_env_filter')
    return bool(
        any(word in name.upper() for word in words)
        or any(re.match(pattern, value) for pattern in patterns)
        or (site_filter and re.search(site_filter, name))
    )
