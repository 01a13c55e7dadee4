"""Add our verdicts to EasyBuild's test report, be it dumped or uploaded, and to its comment on a pull request.

EasyBuild has no hook for that. But it looks up the functions that write the two only when it calls them. The end of a
failed build's log is uploaded too, so secrets are hidden in what we have written there.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from easybuild.tools import testing
from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option
from easybuild.tools.environment import ORIG_OS_ENVIRON

from eb_testdeps.eb.build.console import encodable
from eb_testdeps.inside.protocol import Secrets
from eb_testdeps.record.model import Record
from eb_testdeps.report.markup import COMMENT_LIMIT
from eb_testdeps.report.pull_request import BuildResult, comment_section, gist_section
from eb_testdeps.report.secrets import SecretFilter

#: In the test report, our section goes in front of this heading.
_OVERVIEW_HEADING = '#### Overview'
#: Words that mark a variable as secret, for the first releases of EasyBuild 5, which have no such list.
_FALLBACK_SECRET_WORDS = ('KEY', 'SECRET', 'TOKEN', 'PASSWORD', 'AUTH', 'CREDENTIAL')
#: The start of an entry in EasyBuild's log, with the file that has logged it.
_LOG_HEADER = re.compile(r'== [\d-]+ [\d:,]+ (?P<file>\S+):\d+ (?P<level>[A-Z]+) ')

#: The results of this `eb` session, by the easyconfig's path.
_results: dict[str, BuildResult] = {}
#: The variables that each of those builds had. Its modules may have set secret ones.
_environments: dict[str, dict[str, str]] = {}


def site_secrets() -> Secrets:
    """EasyBuild's rules for what a test report must not show: its defaults, and the site's --test-report-env-filter."""
    words = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES', _FALLBACK_SECRET_WORDS)
    name_patterns = [f'(?i){re.escape(word)}' for word in words]
    site_filter = build_option('test_report_env_filter')
    if site_filter:
        name_patterns.append(re.compile(site_filter).pattern)
    value_patterns = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX', ())
    return Secrets(name_patterns, value_patterns)


def report_record(master: Any, record: Record) -> None:
    """Have a finished record appear in the test report."""
    _result_of(master).records.append(record)


def report_problem(master: Any, message: str) -> None:
    """Have the test report say why we have stopped a build, or have no record of its tests."""
    _result_of(master).problems.append(message)


def report_failure(master: Any, error: str) -> None:
    """Have the test report say that a build has failed, if our lines on it would else not show why."""
    result = _results.get(_key_of(master))
    if result is None:
        return
    is_for_tests = any(not record.is_green and not record.was_ignored for record in result.records)
    is_for_problem = any(problem.partition('; fix: ')[0] in error for problem in result.problems)
    if not is_for_tests and not is_for_problem:
        first_line = error.strip().partition('\n')[0]
        report_problem(master, f'the build failed: {first_line}')


def forget_results() -> None:
    _results.clear()
    _environments.clear()


def extend_test_reports() -> None:
    """Wrap EasyBuild's functions. What they write themselves stays as it is."""
    stock_create_test_report = testing.create_test_report
    stock_post_comment = testing.post_comment_in_issue
    stock_create_gist = testing.create_gist

    def create_test_report(*args: Any, **kwargs: Any) -> Any:
        return _extended(stock_create_test_report(*args, **kwargs), _with_gist_section)

    def post_comment_in_issue(issue: Any, comment: str, *args: Any, **kwargs: Any) -> Any:
        return stock_post_comment(issue, _extended(comment, _with_comment_section), *args, **kwargs)

    def create_gist(text: str, fn: str, *args: Any, **kwargs: Any) -> Any:
        if fn in map(_partial_log_name, _results.values()):
            text = _extended(text, _publishable_log)
        return stock_create_gist(text, fn, *args, **kwargs)

    testing.create_gist = create_gist
    testing.create_test_report = create_test_report
    testing.post_comment_in_issue = post_comment_in_issue


def _key_of(master: Any) -> str:
    return str(master.cfg.path or master.name)


def _result_of(master: Any) -> BuildResult:
    path = _key_of(master)
    _environments.setdefault(path, {}).update(os.environ)
    return _results.setdefault(path, BuildResult(os.path.basename(path)))


def _extended(stock: Any, extend: Callable[[Any], Any]) -> Any:
    if not _results:
        return stock
    try:
        return extend(stock)
    except Exception as error:  # a fault of ours must not cost the report
        print_warning('eb-testdeps cannot add to the test report: %s', encodable(repr(error)))
        return stock


def _with_gist_section(report: dict[str, str]) -> dict[str, str]:
    section = _publishable(gist_section(list(_results.values())))
    before, heading, after = report['full'].partition(_OVERVIEW_HEADING)
    return {**report, 'full': before + section + heading + after}


def _with_comment_section(comment: str) -> str:
    # Escaping and hiding can make a text longer, so it gets only half of the room.
    room = COMMENT_LIMIT - len(comment.encode())
    section = _publishable(comment_section(list(_results.values()), room // 2))
    if len(section.encode()) > room:
        return comment
    return f'{comment}\n\n{section}'


def _partial_log_name(result: BuildResult) -> str:
    return f'{result.easyconfig.removesuffix(".eb")}_partial.log'


def _publishable_log(log: str) -> str:
    """Hide secrets in the entries that may be ours. The first entry has lost its header."""
    # EasyBuild logs our errors and warnings again, in its own name. It does so for messages in `build_log.py`.
    our_files = {'build_log.py', *(path.name for path in Path(__file__).parent.glob('*.py'))}
    secret_filter = _secret_filter()
    may_be_ours = True
    lines = []
    for line in log.split('\n'):
        if header := _LOG_HEADER.match(line):
            may_be_ours = header['file'] in our_files or header['level'] not in ('INFO', 'DEBUG')
        lines.append(secret_filter.hide_in(line) if may_be_ours else line)
    return '\n'.join(lines)


def _publishable(text: str) -> str:
    return encodable(_secret_filter().hide_in(text))


def _secret_filter() -> SecretFilter:
    secret_filter = SecretFilter(site_secrets())
    for env in (ORIG_OS_ENVIRON, *_environments.values()):
        secret_filter.add_environment(env)
    for result in _results.values():
        for record in result.records:
            # A test's parameters may come from the environment.
            secret_filter.add_public_names(test.id.partition('[')[0] for test in record.tests)
    return secret_filter
