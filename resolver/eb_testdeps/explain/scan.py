"""Pick the facts out of a log, in one pass and in bounded memory.

A log may have millions of lines. So a line meets a regular expression only after a cheap test, such as of its first
character; and a long line is cut short first.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable

from eb_testdeps.explain.build_errors import ErrorReader
from eb_testdeps.explain.crash import FATAL_ERROR, Crash
from eb_testdeps.explain.facts import MAX_COMMANDS, LogFacts, LoggedCommand, LoggedVerdict, Notice, RunnerOutput
from eb_testdeps.explain.step_errors import OutputErrors
from eb_testdeps.explain.unittest_output import UnittestReader, starts_unittest_report
from eb_testdeps.record.model import OUTCOMES, PASSED
from eb_testdeps.report.summary import CANNOT_RUN, VERDICT_PHRASES, outcome_word

_MAX_MATCHED_CHARS = 2000
_MAX_ERROR_CHARS = 500

# What pytest prints

#: The first characters of the lines that matter in a command's output.
_OUTPUT_LINE_STARTS = '_=!+[0123456789EFITcgnprsw'
_SUMMARY = re.compile(
    r'(?:=+ )?((?:\d+ [a-z ]+?, )*\d+ [a-z ]+?|no tests ran) in \d+\.\d+ ?s(?:econds)?(?: \([\d:]+\))?(?: =+)?'
)
_COLLECTED = re.compile(
    r'(?:collecting \.\.\. )?collected (?P<total>\d+) items?(?P<details>.*)'
    r'|\d+ workers? \[(?P<xdist>\d+) items?\]|gw0 \[(?P<old_xdist>\d+)\]'
)
_TRACEBACK_HEADING = re.compile(r'_+ ([^_ ].*|_\w.*) _+')
_EXCEPTION = re.compile(r'E +((?:[\w.]+(?:Error|Exception|Warning|Failure)\b|Failed:|assert ).*)')
_SHORT_SUMMARY = re.compile(r'(?:FAILED|ERROR) (?P<test>\S.*?)(?: - (?P<message>.*))?')
_TEST_FILE_SUFFIX = re.compile(r'\.(py|rst|txt|md)\b')
_VERBOSE_FAILURE = re.compile(r'(\S+\.py::.+?) FAILED(?: +\[ *\d+%\])?')
_WORKER_CRASH = re.compile(r"worker 'gw\d+' crashed while running '(.*)'")
_PATH_NOT_FOUND = re.compile(r'ERROR: (file or directory not found.*|not found.*)')

# What EasyBuild prints

#: How the lines start that are sure to be EasyBuild's, and no output of a command.
_SURE_EASYBUILD_STARTS = ('== ', 'ERROR EasyBuild ', 'ERROR: Build of', 'ERROR: Installation of')
_POSSIBLE_EASYBUILD_STARTS = ('== ', 'ERROR: ', 'ERROR EasyBuild ', 'WARNING: ', '(partial)')
_COMMAND_START = re.compile(
    r'INFO Running (?:interactive )?(?:shell )?command(?: in .*:$| \'(.*)\' in )|INFO running cmd: (.*)'
)
_COMMAND_ENDS = (
    re.compile(r'command.*? FAILED \(exit code (?P<status>-?\d+)(?:, see output above\): (?P<text>.*))?'),
    re.compile(r"""cmd "(?P<text>.*)" exited with exit code (?P<status>-?\d+)"""),
    re.compile(r'command.*? completed (?P<status>successfully)(?: \(see output above\): (?P<text>.*))?'),
)
_FAILED_TEST_COMMAND = re.compile(r"WARNING shell command '(.*)' failed in test step")
#: A row of the table that EasyBuild prints on the console when a command has failed.
_COMMAND_TABLE_ROW = re.compile(r' +(?P<label>full command|exit code) +-> +(?P<value>.*)')
_EASYCONFIG = re.compile(r'(?:[Bb]uild of|step for|easyconfig(?: file)?|Installation of) (?:\S*/)?([\w.+-]+\.eb)\b')
_STEP = re.compile(r'INFO Starting (?P<in_log>\w+) step$|^==\s+(?P<on_console>\w+)(?: [a-z ]+)?\.\.\.$')
#: The console announces a step as in `== testing...` and `== taking care of extensions...`.
_STEPS_BY_CONSOLE_WORD = {'testing': 'test', 'taking': 'extensions'}

# What EasyBuild, a scheduler or the kernel says about the whole build

_NOTICES = {
    Notice.TIME_LIMIT: re.compile(r'CANCELLED AT \S+ DUE TO TIME LIMIT|PBS: job killed: walltime.*|TERM_RUNLIMIT.*'),
    Notice.CANCELLED: re.compile(r'CANCELLED AT \S+(?: DUE TO [A-Za-z ]+)?'),
    Notice.OUT_OF_MEMORY: re.compile(r'Detected \d+ oom[-_]kill events?'),
    Notice.SIGNAL: re.compile(r'signal received \((\d+)\)'),
    Notice.SUCCESS: re.compile(
        r'COMPLETED: Installation ended successfully|Collecting build stats|Build succeeded for ([1-9]\d*) out of \1\b'
    ),
    Notice.FAILURE_IGNORED: re.compile(r'Test failure ignored'),
    Notice.ONLY_REPORTED: re.compile(r'EB_TESTDEPS_MODE is report, so the build goes on'),
    Notice.TESTS_SKIPPED: re.compile(r'Skipping test step'),
    Notice.RUNTEST_IS_TUPLE: re.compile(
        r"""setting easyconfig parameter (?:runtest: value \(|exts_list: .*'runtest': \(['"])"""
    ),
    Notice.TEST_STEP_FAILED: re.compile(r'failed in test step|raised during test step'),
}
#: A line that is not EasyBuild's can be a notice only if it has one of these.
_INTERRUPTION_WORDS = re.compile(r'CANCELLED|job killed|TERM_RUNLIMIT|oom[-_]kill|signal received')

# What our easyblocks print

_VERDICT_PHRASE = '|'.join([*VERDICT_PHRASES.values(), CANNOT_RUN])
_VERDICT = re.compile(rf'(?:==|INFO|step:) (?P<line>\S+ tests (?P<phrase>{_VERDICT_PHRASE}): (?P<details>.*))')
_STEP_BEGINS = re.compile(r'eb-testdeps \S+ is active for ')
#: A green verdict has the counts in its own line, and a red one in a line below it.
_COUNTS_LINE = re.compile(r'  [\d,]+ tests?: (\d.*)')
_OUTCOMES_BY_WORD = {outcome_word(outcome): outcome for outcome in OUTCOMES}


def scan_log(lines: Iterable[str]) -> LogFacts:
    """The facts in a log's lines."""
    scanner = _Scanner()
    for line in lines:
        if line:
            scanner.read(line)
    return scanner.finish()


def _our_counts(text: str) -> dict[str, int]:
    """The counts at the start of a text such as '1,200 passed, 1 passed on retry; 1 failed test tolerated'."""
    counts = {}
    for part in re.split(r'[;(\[]', text)[0].strip().split(', '):
        match = re.fullmatch(r'(\d[\d,]{0,12}) (.+)', part)
        if match and match[2] in _OUTCOMES_BY_WORD:
            counts[_OUTCOMES_BY_WORD[match[2]]] = int(match[1].replace(',', ''))
    return counts


class _Scanner:
    def __init__(self) -> None:
        self._facts = LogFacts()
        self._facts.commands.append(LoggedCommand())
        #: The commands that our next verdict covers; None between our test steps. A log may start within one.
        self._commands_of_our_step: deque[LoggedCommand] | None = self._facts.commands.copy()
        #: The step that the build is in.
        self._step = ''
        #: The next line is a command's text.
        self._awaits_command = False
        #: The error of the pytest traceback that is being read.
        self._traceback_error = ''
        #: The latest line in which pytest has named the file or test that it runs.
        self._progress_line = ''
        # These read things that have several lines. While one of them is at work, it gets each line too.
        self._errors = ErrorReader()
        self._output_errors = OutputErrors()
        self._crash: Crash | None = None
        self._unittest: UnittestReader | None = None

    def read(self, line: str) -> None:
        """Read the next line, which must not be empty."""
        facts = self._facts
        first = line[0]
        facts.last_lines.append(line)
        if first not in '=E' or line[1:2] not in '= ':  # EasyBuild's own lines and pytest's errors are none of those
            self._output_errors.read(line)

        if self._errors.is_reading or self._crash or self._unittest or facts.suites.is_reading:
            self._pass_to_readers(line)
        elif 'fail' in line or 'Failing' in line or first in '/M':
            facts.suites.read(line[:_MAX_MATCHED_CHARS], facts.last_lines)

        if first in 'FER' and not self._unittest and starts_unittest_report(line.rstrip()):
            self._start_unittest_report(line)
        elif self._awaits_command:
            self._command.text = line.strip()
            self._awaits_command = False
        elif first == 'E' and line.startswith('E '):
            self._read_traceback_error(line)
        elif line.startswith(_POSSIBLE_EASYBUILD_STARTS):
            self._read_easybuild_line(line)
        elif first == ' ':
            if facts.verdict and self._is_fix_of_verdict(line, facts.verdict):
                facts.verdict.fix = line.strip().removeprefix('fix: ')
            elif facts.verdict and not facts.verdict.counts and _COUNTS_LINE.match(line):
                facts.verdict.counts = _our_counts(line.partition(': ')[2])
            elif '->' in line:
                self._read_command_table_row(line)
        elif first in _OUTPUT_LINE_STARTS:
            self._read_output_line(line[:_MAX_MATCHED_CHARS].rstrip())

        if line.endswith(('No module named pytest', 'pytest: command not found')):
            self._output.usage_error = "No module named 'pytest'"
        if first == ' ':
            return
        if FATAL_ERROR in line and not self._output.crash:
            self._crash = Crash(line, self._progress_line)
            self._output.crash = self._crash
        elif first.islower() and ('.py ' in line or '.py::' in line):
            self._progress_line = line[:500]
            if ' FAILED' in line:
                self._read_verbose_failure(line)

    def finish(self) -> LogFacts:
        """The facts, once all lines have been read."""
        self._end_traceback()
        self._errors.close()
        if self._unittest:
            self._unittest.end_traceback()
        self._keep_output_errors()
        self._facts.error = self._errors.error
        return self._facts

    @property
    def _command(self) -> LoggedCommand:
        return self._facts.commands[-1]

    @property
    def _output(self) -> RunnerOutput:
        """The output of the current test call. A call is added if the command has none yet."""
        outputs = self._command.outputs
        if not outputs:
            outputs.append(RunnerOutput())
        return outputs[-1]

    # Things that have several lines

    def _pass_to_readers(self, line: str) -> None:
        is_from_easybuild = line.startswith(_SURE_EASYBUILD_STARTS)
        if self._errors.is_reading and not is_from_easybuild:
            self._errors.add(line)
        if self._crash:
            goes_on = self._crash.read(line)
            if not goes_on:
                self._crash = None
        if self._unittest:
            goes_on = not is_from_easybuild and self._unittest.read(line[:_MAX_MATCHED_CHARS].rstrip())
            if not goes_on:
                self._unittest.end_traceback()
                self._unittest = None
        self._facts.suites.read(line[:_MAX_MATCHED_CHARS], self._facts.last_lines)

    def _start_unittest_report(self, line: str) -> None:
        self._end_traceback()
        output = RunnerOutput(runner='unittest')
        self._command.outputs.append(output)
        self._unittest = UnittestReader(output)
        self._unittest.read(line.rstrip())

    # EasyBuild's lines

    def _read_easybuild_line(self, line: str) -> None:
        if not line.startswith(('ERROR: ', 'WARNING: ')):
            self._facts.is_easybuild = True
        if ' DEBUG ' in line[:70]:
            self._errors.close()
            return
        self._follow_steps_and_errors(line)
        if not_found := _PATH_NOT_FOUND.match(line):  # this one is pytest's, and only looks like EasyBuild's
            self._output.usage_error = not_found[1][:300]
        self._read_notices(line)
        if '.eb' in line:
            self._read_easyconfig_name(line)
        if _STEP_BEGINS.search(line[:200]):
            self._commands_of_our_step = deque(maxlen=MAX_COMMANDS)
        if ' tests ' in line:
            self._read_verdict(line)
        if 'command' in line or 'cmd' in line:
            self._read_command_line(line)

    def _follow_steps_and_errors(self, line: str) -> None:
        notices = self._facts.notices
        if self._errors.is_reading and not line.startswith(_SURE_EASYBUILD_STARTS):
            return
        if self._errors.start(line, self._step):
            notices.pop(Notice.SUCCESS, None)
        elif step := _STEP.search(line[:200].rstrip()):
            word = step['on_console']
            self._step = step['in_log'] or _STEPS_BY_CONSOLE_WORD.get(word, word)
        elif _NOTICES[Notice.SUCCESS].search(line) and Notice.FAILURE_IGNORED not in notices:
            # An error that EasyBuild has got over is none, unless EasyBuild was told to ignore it.
            self._errors.error = None

    def _read_notices(self, line: str) -> None:
        notices = self._facts.notices
        for notice, pattern in _NOTICES.items():
            if notice in notices:
                continue
            match = pattern.search(line)
            if match:
                text = match[1] if notice is Notice.SIGNAL else match[0]
                notices[notice] = text[:300]

    def _read_easyconfig_name(self, line: str) -> None:
        if self._facts.easyconfig and 'Parsing' in line:  # EasyBuild also parses the easyconfigs of the dependencies
            return
        match = _EASYCONFIG.search(line[:_MAX_MATCHED_CHARS])
        if match:
            self._facts.easyconfig = match[1]

    def _read_verdict(self, line: str) -> None:
        match = _VERDICT.search(line[:_MAX_MATCHED_CHARS])
        if match is None:
            return
        for command in self._commands_of_our_step or ():
            command.has_our_verdict = True
        self._commands_of_our_step = None

        is_green = match['phrase'] == VERDICT_PHRASES[PASSED]
        earlier = self._facts.verdict
        if is_green and earlier and not earlier.is_green:
            return  # one package's pass does not hide an earlier one's failure
        counts = _our_counts(match['details']) if is_green else {}
        self._facts.verdict = LoggedVerdict(match['line'], is_green, counts=counts)

    @staticmethod
    def _is_fix_of_verdict(line: str, verdict: LoggedVerdict) -> bool:
        return not verdict.is_green and verdict.fix is None and line.lstrip().startswith('fix: ')

    # The start and end of a command

    def _read_command_line(self, line: str) -> None:
        start = _COMMAND_START.search(line)
        if start:
            text = (start[1] or start[2] or '').strip()
            self._start_command(text)
            self._awaits_command = not text
            return

        for pattern in _COMMAND_ENDS:
            end = pattern.search(line)
            if end:
                status = 0 if end['status'] == 'successfully' else int(end['status'][:4])
                self._end_command((end['text'] or '').strip(), status)
                return

        failed = _FAILED_TEST_COMMAND.search(line)
        if failed and not self._command.text:
            self._command.text = failed[1]

    def _read_command_table_row(self, line: str) -> None:
        row = _COMMAND_TABLE_ROW.match(line)
        if row is None:
            return
        value = row['value'].strip()
        if row['label'] == 'full command' and value != self._command.text:
            self._start_command(value)
        elif row['label'] == 'exit code' and re.fullmatch(r'-?\d{1,4}', value):
            self._command.status = int(value)

    def _start_command(self, text: str) -> None:
        self._end_traceback()
        self._keep_output_errors()
        if not self._command.is_test:
            self._facts.commands.pop()
        self._facts.commands.append(LoggedCommand(text))
        if self._commands_of_our_step is not None:
            self._commands_of_our_step.append(self._command)

    def _keep_output_errors(self) -> None:
        """The status is None if the log lacks it. EasyBuild's console repeats a failed command without its output."""
        if self._command.status != 0 and self._output_errors.line:
            self._facts.failed_output = self._output_errors
        self._output_errors = OutputErrors()

    def _end_command(self, text: str, status: int) -> None:
        self._end_traceback()
        current = self._command
        names_another_command = text and current.text and text != current.text
        if names_another_command and current.status is not None:  # the log lacks that command's start
            self._start_command(text)
        if text:
            self._command.text = text
        self._command.status = status

    # A command's output

    def _read_output_line(self, line: str) -> None:
        if self._read_pytest_line(line):
            return
        if ': error: unrecognized arguments' in line:
            self._output.usage_error = line.partition(': error: ')[2]
        elif _INTERRUPTION_WORDS.search(line):
            self._read_notices(line)

    def _read_pytest_line(self, line: str) -> bool:
        """Read a line if it is one of pytest's, and return whether it is. The methods called here do the same."""
        first = line[0]
        if first == '_':
            return self._read_traceback_heading(line)
        if first == '=' and 'test session starts' in line:
            self._end_traceback()
            self._command.outputs.append(RunnerOutput())
            return True
        if first in '=n':
            return self._read_summary(line)
        if first.isdigit():
            return self._read_summary(line) or self._read_collected(line)
        if first in 'cg':
            return self._read_collected(line)
        if first in 'FE':
            return self._read_short_summary(line)
        if first == 'w':
            return self._read_worker_crash(line)
        return self._read_announcement(line)

    def _read_traceback_heading(self, line: str) -> bool:
        match = _TRACEBACK_HEADING.fullmatch(line)
        if match is None:
            return False
        self._end_traceback()
        heading = match[1]
        if heading.startswith('ERROR collecting'):
            self._output.collection_errors += 1
        else:
            self._output.add_heading(heading)
        return True

    def _read_summary(self, line: str) -> bool:
        if ' in ' not in line:
            return False
        match = _SUMMARY.fullmatch(line)
        if match is None:
            return False
        self._end_traceback()
        if self._output.counts is not None:  # with -q, nothing marks the start of a call
            self._command.outputs.append(RunnerOutput())
        counts = re.findall(r'(\d{1,9}) ([a-z ]+)', match[1])
        self._output.counts = {outcome.rstrip('s'): int(number) for number, outcome in counts}
        return True

    def _read_collected(self, line: str) -> bool:
        match = _COLLECTED.match(line)
        if match is None:
            return False
        digits = match['total'] or match['xdist'] or match['old_xdist']
        total = int(digits[:9])
        details = {word: int(number) for number, word in re.findall(r'(\d{1,9}) (\w+)', match['details'] or '')}
        self._output.selected = details.get('selected', total - details.get('deselected', 0))
        self._output.skipped_files = details.get('skipped', 0)
        return True

    def _read_short_summary(self, line: str) -> bool:
        match = _SHORT_SUMMARY.fullmatch(line)
        if match is None or not _TEST_FILE_SUFFIX.search(match['test']):
            return False
        self._end_traceback()
        message = match['message'] or ''
        self._output.add_failed_test(match['test'], message)
        if message and message != '...':
            self._output.add_short_summary_error(message)
        return True

    def _read_worker_crash(self, line: str) -> bool:
        match = _WORKER_CRASH.match(line)
        if match is None:
            return False
        self._output.add_worker_crash(match[1])
        return True

    def _read_announcement(self, line: str) -> bool:
        first = line[0]
        if line.startswith('run-last-failure: rerun'):
            self._output.only_last_failed = True
        elif line.startswith('ImportError while loading conftest'):
            self._output.conftest_failed = True
        elif first == '!' and 'stopping after' in line:
            self._output.stopped_early = True
        elif first == '!' and 'during collection' in line:
            self._output.interrupted = True
        elif first == '+' and ' Timeout ' in line:
            self._output.timed_out = True
        else:
            return False
        return True

    def _read_verbose_failure(self, line: str) -> None:
        match = _VERBOSE_FAILURE.fullmatch(line[:_MAX_MATCHED_CHARS].rstrip())
        if match:
            self._output.add_failed_test(match[1], message='')

    def _read_traceback_error(self, line: str) -> None:
        """Read a line of a traceback that pytest has marked with E. Of a chain of exceptions, the last one counts."""
        exception = _EXCEPTION.match(line)
        if exception:
            self._traceback_error = exception[1].strip()[:_MAX_ERROR_CHARS]
        elif not self._traceback_error or self._traceback_error.endswith(':'):
            text = line[1:_MAX_ERROR_CHARS].strip()
            self._traceback_error = f'{self._traceback_error} {text}'.strip()

    def _end_traceback(self) -> None:
        """Count the error of the traceback that was being read, if any."""
        if self._traceback_error:
            self._output.add_traceback_error(self._traceback_error)
        self._traceback_error = ''
