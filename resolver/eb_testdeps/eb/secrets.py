"""EasyBuild's own rules for what a test report must not show."""

from __future__ import annotations

import re

from easybuild.tools import testing
from easybuild.tools.config import build_option

from eb_testdeps.inside.protocol import Secrets

#: For the first releases of EasyBuild 5, which have no list of their own.
_NAMES = ('KEY', 'SECRET', 'TOKEN', 'PASSWORD', 'AUTH', 'CREDENTIAL')


def site_secrets() -> Secrets:
    """EasyBuild's defaults, and the site's --test-report-env-filter."""
    words = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES', _NAMES)
    names = [f'(?i){re.escape(word)}' for word in words]
    if site_filter := build_option('test_report_env_filter'):
        names.append(re.compile(site_filter).pattern)
    return Secrets(names, getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX', ()))
