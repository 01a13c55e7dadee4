"""Pick the facts out of a log, in one pass and in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterable

from eb_testdeps.explain.build_errors import ErrorReader
from eb_testdeps.explain.crash import FATAL, Crash
from eb_testdeps.explain.facts import LogFacts, LoggedCommand, Mark, OwnVerdict, RunnerOutput
from eb_testdeps.explain.unittest_output import UnittestReader, starts_report
from eb_testdeps.record.model import PASSED
from eb_testdeps.report.summary import CANNOT_RUN, VERDICT_PHRASES

_SUMMARY = re.compile(
    r'(?:=+ )?((?:\d+ [a-z ]+?, )*\d+ [a-z ]+?|no tests ran) in \d+\.\d+ ?s(?:econds)?(?: \([\d:]+\))?(?: =+)?'
)
_COLLECTED = re.compile(
    r'(?:collecting \.\.\. )?collected (\d+) items?(.*)|\d+ workers? \[(\d+) items?\]|gw0 \[(\d+)\]'
)
_SECTION = re.compile(r'_+ ([^_ ].*|_\w.*) _+')
_EXCEPTION = re.compile(r'E +((?:[\w.]+(?:Error|Exception|Warning|Failure)\b|Failed:|assert ).*)')
_SHORT = re.compile(r'(FAILED|ERROR) (\S.*?)(?: - (.*))?')
_VERBOSE = re.compile(r'(\S+\.py::.+?) FAILED(?: +\[ *\d+%\])?')
_CRASH = re.compile(r"worker 'gw\d+' crashed while running '(.*)'")
_STARTS = re.compile(
    r'INFO Running (?:interactive )?(?:shell )?command(?: in .*:$| \'(.*)\' in )|INFO running cmd: (.*)'
)
_ENDS = (
    re.compile(r'command.*? FAILED \(exit code (?P<status>-?\d+)(?:, see output above\): (?P<text>.*))?'),
    re.compile(r"""cmd "(?P<text>.*)" exited with exit code (?P<status>-?\d+)"""),
    re.compile(r'command.*? completed (?P<status>successfully)(?: \(see output above\): (?P<text>.*))?'),
)
_EASYCONFIG = re.compile(r'(?:[Bb]uild of|step for|easyconfig(?: file)?|Installation of) (?:\S*/)?([\w.+-]+\.eb)\b')
_MARKS = {
    Mark.TIME_LIMIT: re.compile(r'CANCELLED AT \S+ DUE TO TIME LIMIT|PBS: job killed: walltime.*|TERM_RUNLIMIT.*'),
    Mark.CANCELLED: re.compile(r'CANCELLED AT \S+(?: DUE TO [A-Za-z ]+)?'),
    Mark.OUT_OF_MEMORY: re.compile(r'Detected \d+ oom[-_]kill events?'),
    Mark.SIGNAL: re.compile(r'signal received \((\d+)\)'),
    Mark.SUCCESS: re.compile(
        r'COMPLETED: Installation ended successfully|Collecting build stats|Build succeeded for ([1-9]\d*) out of \1\b'
    ),
    Mark.FAILURE_IGNORED: re.compile(r'Test failure ignored'),
    Mark.TESTS_SKIPPED: re.compile(r'Skipping test step'),
    Mark.RUNTEST_IS_TUPLE: re.compile(
        r"""setting easyconfig parameter (?:runtest: value \(|exts_list: .*'runtest': \(['"])"""
    ),
    Mark.TEST_STEP_FAILED: re.compile(r'failed in test step|raised during test step'),
}
_MARK_WORDS = re.compile(r'CANCELLED|job killed|TERM_RUNLIMIT|oom[-_]kill|signal received')
#: Most lines of a log are passed over by their first character alone.
_TELLING_STARTS = '_=!+[0123456789EFITcgnprsw'
_PHRASES = '|'.join([*VERDICT_PHRASES.values(), CANNOT_RUN])
_OURS = re.compile(rf'(?:==|INFO|step:) (?P<line>\S+ tests (?P<phrase>{_PHRASES}): .*)')
_MAX_CRASHES = 100
#: How the lines start that are sure to be EasyBuild's, and no output of a command.
_OF_EASYBUILD = ('== ', 'ERROR EasyBuild ', 'ERROR: Build of', 'ERROR: Installation of')
#: As the log names a step, and as the console does.
_STEP = re.compile(r'INFO Starting (\w+) step$|^==\s+(\w+)(?: [a-z ]+)?\.\.\.$')
_STEPS_ON_CONSOLE = {'testing': 'test', 'taking': 'extensions'}


def scan_log(lines: Iterable[str]) -> LogFacts:
    """The facts in a log's lines."""
    scanner = _Scanner()
    for line in lines:
        if line:
            scanner.take(line)
    return scanner.result()


class _Scanner:
    def __init__(self) -> None:
        self.facts = LogFacts()
        self.facts.commands.append(LoggedCommand())
        #: The error of the traceback that is being read.
        self._cause = ''
        #: The next line is a command's text.
        self._awaits_command = False
        self._errors, self._step = ErrorReader(), ''
        #: Whichever of these is there gets the next lines, too.
        self._crash: Crash | None = None
        self._unittest: UnittestReader | None = None
        #: The latest line in which pytest has named the file or test that it runs.
        self._progress = ''

    @property
    def _command(self) -> LoggedCommand:
        return self.facts.commands[-1]

    @property
    def _output(self) -> RunnerOutput:
        """That of the present pytest call."""
        outputs = self._command.outputs
        if not outputs:
            outputs.append(RunnerOutput())
        return outputs[-1]

    def result(self) -> LogFacts:
        """The facts, once all lines have been taken."""
        self.close_section()
        self._errors.close()
        if self._unittest:
            self._unittest.close()
        self.facts.error = self._errors.error
        return self.facts

    def close_section(self) -> None:
        """Count the traceback that has ended."""
        if self._cause:
            self._output.note(self._output.causes, self._cause)
        self._cause = ''

    def take(self, line: str) -> None:
        """Read the next line, which is not empty."""
        first = line[0]
        self.facts.last_lines.append(line)
        if self._errors.is_reading or self._crash or self._unittest or self.facts.suites.is_reading:
            self._go_on_reading(line)
        elif 'fail' in line or 'Failing' in line or first in '/M':
            self.facts.suites.take(line[:2000], self.facts.last_lines)
        if first in 'FER' and not self._unittest and starts_report(line.rstrip()):
            self._begin_unittest(line)
        elif self._awaits_command:
            self._command.text, self._awaits_command = line.strip(), False
        elif first == 'E' and line[1:2] == ' ':
            self._of_traceback(line)
        elif line.startswith(('== ', 'ERROR: ', 'ERROR EasyBuild ', 'WARNING: ', '(partial)')):
            self._of_easybuild(line)
        elif first == ' ':
            ours = self.facts.ours
            if ours and not ours.is_green and ours.fix is None and line.lstrip().startswith('fix: '):
                ours.fix = line.strip().removeprefix('fix: ')
            elif '->' in line:
                self._of_console(line)
        elif first in _TELLING_STARTS:
            self._of_pytest(line[:2000].rstrip())
        if line.endswith(('No module named pytest', 'pytest: command not found')):
            self._output.usage_error = "No module named 'pytest'"
        if first != ' ':
            if FATAL in line and not self._output.crash:
                self._crash = self._output.crash = Crash(line, self._progress)
            elif first.islower() and ('.py ' in line or '.py::' in line):
                self._progress = line[:500]
                if ' FAILED' in line and (verbose := _VERBOSE.fullmatch(line[:2000].rstrip())):
                    self._output.note_failure(verbose[1], '')

    def _go_on_reading(self, line: str) -> None:
        """Give a line to those that read something of several lines."""
        is_easybuilds = line.startswith(_OF_EASYBUILD)
        if self._errors.is_reading and not is_easybuilds:
            self._errors.add(line)
        if self._crash and not self._crash.take(line):
            self._crash = None
        if self._unittest and (is_easybuilds or not self._unittest.take(line[:2000].rstrip())):
            self._unittest.close()
            self._unittest = None
        self.facts.suites.take(line[:2000], self.facts.last_lines)

    def _begin_unittest(self, line: str) -> None:
        self.close_section()
        self._command.outputs.append(RunnerOutput())
        self._unittest = UnittestReader(self._output)
        self._unittest.take(line.rstrip())

    def _of_traceback(self, line: str) -> None:
        """Of a chain of exceptions, the last one counts."""
        if exception := _EXCEPTION.match(line):
            self._cause = exception[1].strip()[:500]
        elif not self._cause or self._cause.endswith(':'):
            self._cause = f'{self._cause} {line[1:500].strip()}'.strip()

    def _of_console(self, line: str) -> None:
        """EasyBuild's summary of a command that has failed."""
        if match := re.match(r' +(full command|exit code) +-> +(.*)', line):
            label, value = match[1], match[2].strip()
            if label == 'full command' and value != self._command.text:
                self._start(value)
            elif label == 'exit code' and re.fullmatch(r'-?\d{1,4}', value):
                self._command.status = int(value)

    def _start(self, text: str) -> None:
        self.close_section()
        if not self._command.is_test:
            self.facts.commands.pop()
        self.facts.commands.append(LoggedCommand(text))

    def _of_easybuild(self, line: str) -> None:
        facts, start = self.facts, line[:2000]
        facts.is_easybuild |= not line.startswith(('ERROR: ', 'WARNING: '))
        if ' DEBUG ' in line[:70]:
            self._errors.close()
            return
        self._of_error(line)
        if usage := re.match(r'ERROR: (file or directory not found.*|not found.*)', line):
            self._output.usage_error = usage[1][:300]
        self._mark(line)
        # EasyBuild also parses the easyconfigs of the dependencies.
        if '.eb' in line and not (facts.easyconfig and 'Parsing' in line) and (named := _EASYCONFIG.search(start)):
            facts.easyconfig = named[1]
        if ' tests ' in line and (ours := _OURS.search(start)):
            self._of_ours(OwnVerdict(ours['line'], is_green=ours['phrase'] == VERDICT_PHRASES[PASSED]))
        if 'command' in line or 'cmd' in line:
            self._of_command(line)

    def _of_error(self, line: str) -> None:
        """An error that EasyBuild has got over is none, unless it was told to ignore it."""
        marks = self.facts.marks
        if self._errors.is_reading and not line.startswith(_OF_EASYBUILD):
            return
        if self._errors.begin(line, self._step):
            marks.pop(Mark.SUCCESS, None)
        elif step := _STEP.search(line[:200].rstrip()):
            self._step = step[1] or _STEPS_ON_CONSOLE.get(step[2], step[2])
        elif _MARKS[Mark.SUCCESS].search(line) and Mark.FAILURE_IGNORED not in marks:
            self._errors.error = None

    def _of_ours(self, verdict: OwnVerdict) -> None:
        """One package's pass does not hide an earlier one's failure."""
        earlier = self.facts.ours
        if earlier is None or earlier.is_green or not verdict.is_green:
            self.facts.ours = verdict

    def _of_command(self, line: str) -> None:
        if start := _STARTS.search(line):
            self._start((start[1] or start[2] or '').strip())
            self._awaits_command = not self._command.text
        elif end := next(filter(None, (pattern.search(line) for pattern in _ENDS)), None):
            self.close_section()
            text = (end['text'] or '').strip()
            if text and self._command.text and text != self._command.text and self._command.status is not None:
                self._start(text)
            self._command.text = text or self._command.text
            self._command.status = 0 if end['status'] == 'successfully' else int(end['status'][:4])
        elif (full := re.search(r"WARNING shell command '(.*)' failed in test step", line)) and not self._command.text:
            self._command.text = full[1]

    def _mark(self, line: str) -> None:
        for mark, pattern in _MARKS.items():
            if mark not in self.facts.marks and (match := pattern.search(line)):
                self.facts.marks[mark] = match[1 if mark is Mark.SIGNAL else 0][:300]

    def _of_pytest(self, line: str) -> None:
        first = line[0]
        if first == '_' and (section := _SECTION.fullmatch(line)):
            self.close_section()
            if section[1].startswith('ERROR collecting'):
                self._output.collection_errors += 1
            elif len(self._output.headings) < 3:
                self._output.headings.append(section[1][:200])
        elif first == '=' and 'test session starts' in line:
            self.close_section()
            self._command.outputs.append(RunnerOutput())
        elif ' in ' in line and first in '=n0123456789' and (summary := _SUMMARY.fullmatch(line)):
            self._of_summary(summary[1])
        elif first in 'FE' and (short := _SHORT.fullmatch(line)) and re.search(r'\.(py|rst|txt|md)\b', short[2]):
            self._of_short_summary(short[2], short[3])
        elif first in 'cg0123456789' and (collected := _COLLECTED.match(line)):
            details = {word: int(n) for n, word in re.findall(r'(\d{1,9}) (\w+)', collected[2] or '')}
            total = int((collected[1] or collected[3] or collected[4])[:9])
            self._output.selected = details.get('selected', total - details.get('deselected', 0))
            self._output.skipped_files = details.get('skipped', 0)
        elif line.startswith('run-last-failure: rerun'):
            self._output.only_last_failed = True
        elif first == '!' and 'stopping after' in line:
            self._output.stopped_early = True
        elif line.startswith('ImportError while loading conftest'):
            self._output.in_conftest = True
        elif first == '!' and 'during collection' in line:
            self._output.interrupted = True
        elif first == 'w' and (crash := _CRASH.match(line)):
            crashes = self._output.crashes
            if crash[1] not in crashes and len(crashes) < _MAX_CRASHES:
                crashes.append(crash[1])
        elif first == '+' and ' Timeout ' in line:
            self._output.timed_out = True
        elif ': error: unrecognized arguments' in line:
            self._output.usage_error = line.partition(': error: ')[2]
        elif _MARK_WORDS.search(line):
            self._mark(line)

    def _of_summary(self, text: str) -> None:
        self.close_section()
        if self._output.counts is not None:  # with -q, nothing marks the start of a call
            self._command.outputs.append(RunnerOutput())
        self._output.counts = {word.rstrip('s'): int(n) for n, word in re.findall(r'(\d{1,9}) ([a-z ]+)', text)}

    def _of_short_summary(self, test: str, message: str | None) -> None:
        self.close_section()
        output = self._output
        output.note_failure(test, message or '')
        if message and message != '...':
            output.note(output.short_causes, message)
