"""Read the cause of a failure from its text: the line that states the error, and hints at known errors.

A hint is a guess. It stands beside the original error, and never in its place.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.support.text import uncoloured

#: Why no fix names another version of a package.
ONE_VERSION_RULE = 'upstream allows only one version of it in a toolchain generation'
NO_MORE_THREADS = r"pthread_create\(?\)? failed|[Tt]hread creation .*failed|can't start new thread"
NO_MORE_GPU_MEMORY = r'CUDA_ERROR_OUT_OF_MEMORY'
NO_MODULE = re.compile(r"No module named '?([A-Za-z_]\w*)(?![\w.])")
_CAUSE = re.compile(
    r'^(?:\S+: error: (.+)|ERROR: (?!usage)(.+)|(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Warning)\b.*))', re.M
)
_LOADS_PLUGINS = re.compile(r'in (load_setuptools_entrypoints|consider_pluginarg|import_plugin)$', re.M)


@dataclass(frozen=True)
class Hint:
    """What to tell the reader of a failure whose text matches a pattern."""

    #: A regular expression. The text starts with the error's own line, and goes on with the traceback and stderr.
    pattern: str
    text: str
    #: It holds only for tests that computed on a GPU of this platform, such as 'cuda'.
    platform: str | None = None
    #: It does not hold if the tests had this variable, given as NAME=value. The record must keep that variable.
    unless: str | None = None
    #: A process that has printed this and died is reported as out of memory.
    out_of_memory: bool = False

    def holds(self, text: str, variables: Mapping[str, str], platform: str | None) -> bool:
        """Whether the hint is for a failure with this text, under those variables, and on that GPU platform."""
        name, _, value = (self.unless or '').partition('=')
        if variables.get(name) == value or self.platform not in (None, platform):
            return False
        return bool(re.search(self.pattern, text))


_GENERAL = (
    Hint(NO_MORE_GPU_MEMORY, 'the GPU is out of memory; use fewer workers', out_of_memory=True),
    Hint(NO_MORE_THREADS, 'no more threads can be started; use fewer workers, or raise ulimit -u'),
    Hint(r'No space left on device|Disk quota exceeded', 'a disk is full; check the build path and $TMPDIR'),
    Hint(r'file or directory not found: ', "correct that path, which starts from the source's top folder"),
    Hint(r'SIGILL', 'a library was built for a newer processor than this one'),
    Hint(
        r'\A\w*(Deprecation|Future|User|Runtime)Warning',
        'the suite turns warnings into errors; a dependency or plugin may be too new',
    ),
)


def with_general(profile_hints: Sequence[Hint]) -> list[Hint]:
    """A profile's hints, followed by the hints for any software whose patterns the profile does not have."""
    patterns = {hint.pattern for hint in profile_hints}
    general = [hint for hint in _GENERAL if hint.pattern not in patterns]
    return [*profile_hints, *general]


def hints_for(
    text: str,
    profile_hints: Sequence[Hint] = (),
    variables: Mapping[str, str] | None = None,
    platform: str | None = None,
) -> list[str]:
    """The guesses at the cause of one failure, each once."""
    guesses = []
    for hint in with_general(profile_hints):
        if hint.text not in guesses and hint.holds(text, variables or {}, platform):
            guesses.append(hint.text)
    return guesses


def lack_of_memory(stderr: str, profile_hints: Sequence[Hint]) -> str | None:
    """What a process has said about running out of memory, or None."""
    for hint in with_general(profile_hints):
        if not hint.out_of_memory:
            continue
        if match := re.search(hint.pattern, stderr):
            return match[0]
    return None


def missing_module(message: str) -> str | None:
    """The top-level module that an error could not find, or None."""
    match = NO_MODULE.search(message)
    return match[1] if match else None


def fix_for_gone_file(source: str, rewritten: str) -> str:
    """The fix for a rule or option whose file is gone. `rewritten` names a file of the same name, or is empty."""
    if not rewritten:
        return 'remove it'
    spelling = repr(rewritten)
    if source.startswith('--'):
        spelling = shlex.quote(f'{source}={rewritten}')
    return f'its file seems to have moved, so write {spelling}'


def cause_in(output: str) -> str | None:
    """The last line that states an error, or None."""
    causes = _CAUSE.findall(uncoloured(output))
    if not causes:
        return None
    return ''.join(causes[-1]).strip()


def plugin_error_in(output: str) -> str | None:
    """The error of a plugin that pytest could not load, or None."""
    output = uncoloured(output)
    loading = _LOADS_PLUGINS.search(output)
    if loading is None:
        return None
    return cause_in(output[loading.end() :])
