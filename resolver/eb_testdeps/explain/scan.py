"""Pick the facts out of a log, in one pass and in bounded memory."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from eb_testdeps.ledger.hints import hints_for
from eb_testdeps.record.causes import cause_key

MAX_CAUSES = 1000
MAX_COMMANDS = 50

_SUMMARY = re.compile(
    r'(?:=+ )?((?:\d+ [a-z ]+?, )*\d+ [a-z ]+?|no tests ran) in \d+\.\d+ ?s(?:econds)?(?: \([\d:]+\))?(?: =+)?'
)
_COLLECTED = re.compile(
    r'(?:collecting \.\.\. )?collected (\d+) items?(.*)|\d+ workers? \[(\d+) items?\]|gw0 \[(\d+)\]'
)
_SECTION = re.compile(r'_+ ([^_ ].*|_\w.*) _+')
_EXCEPTION = re.compile(r'E +((?:[\w.]+(?:Error|Exception|Warning|Failure)\b|Failed:|assert ).*)')
_SHORT = re.compile(r'(FAILED|ERROR) (\S.*?)(?: - (.*))?')
_CRASH = re.compile(r"worker 'gw\d+' crashed while running '(.*)'")
_STARTS = re.compile(
    r'INFO Running (?:interactive )?(?:shell )?command(?: in .*:$| \'(.*)\' in )|INFO running cmd: (.*)'
)
_ENDS = (
    re.compile(r'command.*? FAILED \(exit code (?P<status>-?\d+)(?:, see output above\): (?P<text>.*))?'),
    re.compile(r"""cmd "(?P<text>.*)" exited with exit code (?P<status>-?\d+)"""),
    re.compile(r'command.*? completed (?P<status>successfully)(?: \(see output above\): (?P<text>.*))?'),
)
_EASYCONFIG = re.compile(r'(?:build of|step for|easyconfig(?: file)?|Installation of) (?:\S*/)?([\w.+-]+\.eb)\b')
#: What only EasyBuild, a scheduler or the kernel says.
_MARKS = {
    'time limit': re.compile(r'CANCELLED AT \S+ DUE TO TIME LIMIT|PBS: job killed: walltime.*|TERM_RUNLIMIT.*'),
    'cancelled': re.compile(r'CANCELLED AT \S+(?: DUE TO [A-Za-z ]+)?'),
    'out of memory': re.compile(r'Detected \d+ oom[-_]kill events?'),
    'signal': re.compile(r'signal received \((\d+)\)'),
    'success': re.compile(
        r'COMPLETED: Installation ended successfully|Collecting build stats|Build succeeded for ([1-9]\d*) out of \1\b'
    ),
    'ignored': re.compile(r'Test failure ignored'),
    'skipped': re.compile(r'Skipping test step'),
    'tuple': re.compile(r"""setting easyconfig parameter (?:runtest: value \(|exts_list: .*'runtest': \(['"])"""),
    'test step': re.compile(r'failed in test step|raised during test step'),
    'error': re.compile(
        r'(?:EasyBuild (?:encountered an|crashed with an) error(?: \(at [^)]*\))?:|ended unsuccessfully[^:]*:) (.*)'
    ),
}
_MARK_WORDS = re.compile(r'CANCELLED|job killed|TERM_RUNLIMIT|oom[-_]kill|signal received')
#: Most lines of a log are passed over by their first character alone.
_TELLING_STARTS = '_=!+[0123456789EFITcgnprsw'
_OURS = re.compile(r'(?:==|INFO|step:) (\S+ tests (?:FAILED|cannot run|are incomplete|were cancelled|passed): .*)')


@dataclass
class Session:
    """One pytest call, as its output shows it."""

    selected: int | None = None
    skipped_files: int = 0
    #: None if it printed no summary.
    counts: dict[str, int] | None = None
    only_last_failed: bool = False
    interrupted: bool = False
    #: The count and an example of each cause, from tracebacks and from the short summary.
    causes: Counter[str] = field(default_factory=Counter)
    short_causes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    failed_tests: list[str] = field(default_factory=list)
    collection_errors: int = 0
    crashes: list[str] = field(default_factory=list)
    fatal: str = ''
    timed_out: bool = False
    stopped_early: bool = False
    in_conftest: bool = False
    usage_error: str = ''

    def note(self, causes: Counter[str], message: str) -> None:
        key = cause_key(message[:300])
        if key in self.examples or len(self.examples) < MAX_CAUSES:
            self.examples.setdefault(key, message[:300])
            causes[key] += 1


@dataclass
class ShellCommand:
    text: str = ''
    status: int | None = None
    sessions: deque[Session] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))

    @property
    def is_test(self) -> bool:
        return bool(self.sessions) or bool(
            re.search(r'(?:^|[\s;&|(])(?:pytest|py\.test)(?:\s|$)', self.text) and ' install ' not in self.text
        )


@dataclass
class Facts:
    easyconfig: str = ''
    #: Those that run pytest, and the last one.
    commands: deque[ShellCommand] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))
    marks: dict[str, str] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)
    #: The verdict and fix of our own easyblock.
    ours: list[str] = field(default_factory=list)
    is_easybuild: bool = False


def scan_log(lines: Iterable[str]) -> Facts:
    scanner = _Scanner()
    for line in lines:
        if line:
            scanner.take(line)
    scanner.close_section()
    return scanner.facts


class _Scanner:
    def __init__(self) -> None:
        self.facts = Facts()
        self._cause = ''
        self._awaits_command = self._awaits_fix = False
        self.facts.commands.append(ShellCommand())

    @property
    def _command(self) -> ShellCommand:
        return self.facts.commands[-1]

    @property
    def _session(self) -> Session:
        sessions = self._command.sessions
        if not sessions:
            sessions.append(Session())
        return sessions[-1]

    def close_section(self) -> None:
        if self._cause:
            self._session.note(self._session.causes, self._cause)
            if len(self.facts.hints) < 3 and len(self._session.examples) < 50:
                self.facts.hints += [hint for hint in hints_for(self._cause) if hint not in self.facts.hints]
        self._cause = ''

    def take(self, line: str) -> None:
        first = line[0]
        if self._awaits_command:
            self._command.text, self._awaits_command = line.strip(), False
        elif first == 'E' and line[1:2] == ' ':
            # Of a chain of exceptions, the last one counts.
            if exception := _EXCEPTION.match(line):
                self._cause = exception[1].strip()[:500]
            elif not self._cause or self._cause.endswith(':'):
                self._cause = f'{self._cause} {line[1:500].strip()}'.strip()
        elif line.startswith(('== ', 'ERROR: ', 'WARNING: ', '(partial)')):
            self._of_easybuild(line)
        elif first == ' ':
            if self._awaits_fix and line.lstrip().startswith('fix: '):
                self.facts.ours.append(line.strip()[5:])
                self._awaits_fix = False
            elif '->' in line:
                self._of_console(line)
        elif first in _TELLING_STARTS:
            self._of_pytest(line[:2000].rstrip())
        if line.endswith(('No module named pytest', 'pytest: command not found')):
            self._session.usage_error = "No module named 'pytest'"
        if first != ' ' and 'Fatal Python error: ' in line:
            self._session.fatal = line.partition('Fatal Python error: ')[2].strip()[:100]

    def _of_console(self, line: str) -> None:
        if match := re.match(r' +(full command|exit code) +-> +(.*)', line):
            if match[1] == 'full command' and match[2].strip() != self._command.text:
                self._start(match[2].strip())
            elif match[1] == 'exit code' and re.fullmatch(r'-?\d{1,4}', match[2].strip()):
                self._command.status = int(match[2])

    def _start(self, text: str) -> None:
        self.close_section()
        if not self._command.is_test:
            self.facts.commands.pop()
        self.facts.commands.append(ShellCommand(text))

    def _of_easybuild(self, line: str) -> None:
        facts = self.facts
        facts.is_easybuild |= not line.startswith(('ERROR: ', 'WARNING: '))
        if ' DEBUG ' in line[:70]:
            return
        if usage := re.match(r'ERROR: (file or directory not found.*|not found.*)', line):
            self._session.usage_error = usage[1][:300]
        self._mark(line)
        if (
            '.eb' in line
            and (named := _EASYCONFIG.search(line[:2000]))
            and (not facts.easyconfig or 'Parsing' not in line)
        ):
            facts.easyconfig = named[1]
        is_red = bool(facts.ours) and ' tests passed: ' not in facts.ours[0]
        if ' tests ' in line and (ours := _OURS.search(line[:2000])) and not (is_red and ' tests passed: ' in ours[1]):
            facts.ours, self._awaits_fix = [ours[1]], ' tests passed: ' not in ours[1]
        if 'command' not in line and 'cmd' not in line:
            return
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
        for name, pattern in _MARKS.items():
            if name not in self.facts.marks and (match := pattern.search(line)):
                self.facts.marks[name] = (match[1] if name in ('signal', 'error') else match[0])[:300]

    def _of_pytest(self, line: str) -> None:
        first = line[0]
        if first == '_' and (section := _SECTION.fullmatch(line)):
            self.close_section()
            if self._command.sessions or section[1].startswith('ERROR collecting'):
                self._session.collection_errors += section[1].startswith('ERROR collecting')
        elif first == '=' and 'test session starts' in line:
            self.close_section()
            self._command.sessions.append(Session())
        elif ' in ' in line and first in '=n0123456789' and (summary := _SUMMARY.fullmatch(line)):
            self.close_section()
            if self._session.counts is not None:  # with -q, nothing marks the start of a call
                self._command.sessions.append(Session())
            self._session.counts = {
                word.rstrip('s'): int(n) for n, word in re.findall(r'(\d{1,9}) ([a-z ]+)', summary[1])
            }
        elif first in 'FE' and (short := _SHORT.fullmatch(line)) and re.search(r'\.(py|rst|txt|md)\b', short[2]):
            self.close_section()
            session = self._session
            session.failed_tests += [short[2][:200]] if short[1] == 'FAILED' and len(session.failed_tests) < 3 else []
            if short[3]:
                session.note(session.short_causes, short[3])
        elif first in 'cg0123456789' and (collected := _COLLECTED.match(line)):
            details = {word: int(n) for n, word in re.findall(r'(\d{1,9}) (\w+)', collected[2] or '')}
            total = int((collected[1] or collected[3] or collected[4])[:9])
            self._session.selected = details.get('selected', total - details.get('deselected', 0))
            self._session.skipped_files = details.get('skipped', 0)
        elif line.startswith('run-last-failure: rerun'):
            self._session.only_last_failed = True
        elif first == '!' and 'stopping after' in line:
            self._session.stopped_early = True
        elif line.startswith('ImportError while loading conftest'):
            self._session.in_conftest = True
        elif first == '!' and 'during collection' in line:
            self._session.interrupted = True
        elif first == 'w' and (crash := _CRASH.match(line)):
            self._session.crashes += (
                [crash[1]] if crash[1] not in self._session.crashes[:100] and len(self._session.crashes) < 100 else []
            )
        elif first == '+' and ' Timeout ' in line:
            self._session.timed_out = True
        elif ': error: unrecognized arguments' in line:
            self._session.usage_error = line.partition(': error: ')[2]
        elif _MARK_WORDS.search(line):
            self._mark(line)
