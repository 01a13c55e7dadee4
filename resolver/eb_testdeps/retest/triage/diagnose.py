"""Decide what to try for one failure, and what the tries show. A kind is named only once it has been seen to hold."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.record.diagnosis import (
    DEPENDENCY,
    ENVIRONMENT,
    FLAKY,
    ORDER,
    PARALLEL,
    REAL,
    UNKNOWN,
    Diagnosis,
    what_they_leave,
)
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.retest.triage.history import History, collected_before, runnable
from eb_testdeps.retest.triage.search import Suspects, bisected, culprits
from eb_testdeps.retest.triage.tries import Lab, OutOfTime, Result, Setup, Tries
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count, joined, one_line, some

ALONE = Setup()
#: A contrast holds once each side of it has gone the same way this often.
REPEATS = 3
#: A test fails by itself once it has done so this often.
REPEATS_ALONE = 5
_REASON_WIDTH = 50


class Case:
    """One failure of a `run`. `solved` are the diagnoses so far, whose causes are the first suspects."""

    def __init__(self, test: TestResult, run: Record, history: History, lab: Lab, solved: Sequence[Diagnosis]) -> None:
        self._test, self._run, self._history, self._lab, self._solved = test, run, history, lab, solved
        self._tries = Tries(test, lab)

    def diagnose(self) -> Diagnosis:
        """Try it until its kind is known, or the lab's time is up."""
        try:
            return self._diagnosis()
        except OutOfTime:
            if not self._tries.made:
                return self._found(UNKNOWN, 'the time ran out before a try had ended')
            return self._found(UNKNOWN, f'the time ran out; until then {self._tally()}')

    def _diagnosis(self) -> Diagnosis:
        alone = self._tries.first(ALONE)
        if alone is Result.FAILS:
            return self._of_failure_alone()
        if alone is Result.PASSES:
            return self._of_pass_alone()
        latest = self._tries.latest
        what = joined(': ', latest.outcome, one_line(latest.message))
        return self._found(UNKNOWN, f'alone it neither passes nor fails as it did ({what})')

    def _found(self, kind: str, evidence: str, **details: Any) -> Diagnosis:
        test, tries = self._test, self._tries
        return Diagnosis(test.id, kind, evidence, test.group, tries.made, tries.failures, **details)

    def _tally(self) -> str:
        return f'it failed in {self._tries.failures} of {count(self._tries.made, "try", "tries")}'

    def _unsteady(self) -> Diagnosis:
        """The tries have gone different ways. A few more tell how often it fails."""
        with contextlib.suppress(OutOfTime):
            self._tries.repeat(ALONE, REPEATS_ALONE)
        if self._tries.has_gone_both_ways:
            return self._found(FLAKY, self._tally())
        return self._found(UNKNOWN, f'{self._tally()}, and never both passed and failed in tries that were alike')

    def _of_failure_alone(self) -> Diagnosis:
        if not self._tries.always(Result.FAILS, ALONE, REPEATS_ALONE):
            return self._unsteady()
        evidence = f'alone it failed {REPEATS_ALONE} times in a row'
        if _gist(message := self._tries.latest.message) != _gist(self._test.message):
            evidence += f', but with another message than in the run ({one_line(message)})'
        if self._tries.in_used_source() is Result.PASSES:
            evidence += '; it passes once its own failure has left files in the source, as a retry would find them'
        found = self._by_lost_neighbours() or self._by_variables() or self._by_modules()
        guesses = (f'a guess, which no installed module bears out: {hint}' for hint in self._test.hints[:1])
        return found or self._found(REAL, joined('; ', evidence, *guesses))

    def _by_lost_neighbours(self) -> Diagnosis | None:
        """It may need an earlier test of its file, which another worker has got."""
        own = tuple(each.id for each in collected_before(self._test, self._run) if each.file == self._test.file)
        if set(own) <= set(self._history.earlier):
            return None
        needed = self._mending(own, Setup)
        evidence = f'it passes only after {some(needed)}, which did not run in its process'
        return self._found(PARALLEL, evidence, needs=needed) if needed else None

    def _by_variables(self) -> Diagnosis | None:
        known = [each.variables for each in self._solved if each.kind == ENVIRONMENT]
        for suspects in dict.fromkeys([*known, *self._lab.variable_suspects(self._test)]):
            if names := self._mending(suspects, lambda names: Setup(without_variables=names)):
                evidence = f'alone it fails, but it passed {REPEATS} times without {" and ".join(names)}'
                return self._found(ENVIRONMENT, evidence, variables=names)
        return None

    def _mending(self, suspects: Suspects, setup_for: Callable[[Suspects], Setup]) -> Suspects:
        """The fewest suspects whose setup makes it pass for sure; none if all together do not."""

        def passes(chosen: Suspects) -> bool:
            return self._tries.first(setup_for(chosen)) is Result.PASSES

        found = culprits(suspects, passes) if passes(suspects) else ()
        return found if found and self._tries.always(Result.PASSES, setup_for(found), REPEATS) else ()

    def _by_modules(self) -> Diagnosis | None:
        known = {each.module for each in self._solved}
        for other in sorted(self._lab.alternatives(self._test), key=lambda each: each.module not in known):
            setup = Setup(module=other.module)
            with contextlib.suppress(InputError):  # it cannot be loaded beside the others
                result = self._tries.first(setup)
                # A project knows what fails with the versions that it declares, and skips that.
                is_mended = result is Result.PASSES or result is Result.SKIPS and other.is_declared
                if is_mended and self._tries.always(result, setup, REPEATS):
                    reason = one_line(self._tries.latest.message, _REASON_WIDTH)
                    what = 'passed' if result is Result.PASSES else f'skipped ({reason})'
                    evidence = joined('; ', f'alone it fails, but with {other} it {what}', *self._test.hints[:1])
                    details = {'entry': other.recipe.entry, 'parameter': self._lab.parameter_for(other)}
                    return self._found(DEPENDENCY, evidence, module=other.module, **details)
        return None

    def _of_pass_alone(self) -> Diagnosis:
        if not self._tries.always(Result.PASSES, ALONE, REPEATS):
            return self._unsteady()
        found = self._in_a_worker() or self._by_order() or self._beside_others()
        if found:
            return found
        if self._tries.failures:
            return self._unsteady()
        ways = 'alone and after the same tests' if self._history.earlier else 'alone'
        never = f'it failed in the run, and in none of {self._tries.made} tries, {ways}'
        if difference := next(_differences(self._run, self._lab.latest_record), None):
            return self._found(UNKNOWN, f'{never}; but {difference}')
        return self._found(UNKNOWN, f"{never}; it may fail rarely, or by a variable that only the run's shell had")

    def _in_a_worker(self) -> Diagnosis | None:
        if self._history.workers > 1 and self._tries.always(Result.FAILS, Setup(is_parallel=True), REPEATS):
            evidence = f'it passed {REPEATS} times without workers, and failed as often as the only test of a worker'
            return self._found(PARALLEL, evidence)
        return None

    def _fails_after(self, others: Suspects) -> bool:
        return self._tries.first(Setup(others)) is Result.FAILS

    def _by_order(self) -> Diagnosis | None:
        after = self._polluters()
        files = tuple(dict.fromkeys(other.partition('::')[0] for other in after))
        if after and self._test.file not in files and self._fails_after(files):
            after = files
        if not after or not self._tries.always(Result.FAILS, Setup(after), REPEATS):
            return None
        names = tuple(dict.fromkeys(name for other in after for name in self._history.left_behind.get(other, ())))
        what = ' and '.join(other if '::' in other else f'importing {other}' for other in after)
        evidence = f'it passed {REPEATS} times alone, and failed as often after {what}'
        if self._tries.in_used_source() is Result.FAILS:
            evidence += ', whose changes to the source folder make it fail in a new process too'
            return self._found(ORDER, evidence, after=after, through_files=True)
        if self._is_teardown_of(after):
            evidence = f'it only reports the teardown of a fixture of {after[0]}, which has the same error alone'
            return self._found(REAL, evidence, after=after)
        return self._found(ORDER, evidence + what_they_leave(after, names), after=after, variables=names)

    def _is_teardown_of(self, others: Suspects) -> bool:
        """pytest gives the error of a shared fixture's teardown to the last test in its scope, whichever that is."""
        if self._test.outcome != 'error' or len(others) != 1 or '::' not in others[0]:
            return False
        message = self._tries.latest.message
        alone = self._lab.outcome(replace(self._test, id=others[0]), ALONE)
        has_failed_in_run = any(each.id == others[0] for each in self._run.having('error'))
        return (alone.outcome, alone.message) == ('error', message) and not has_failed_in_run

    def _polluters(self) -> Suspects:
        """First the few likely suspects. The run itself has shown the failure after all of them, so that comes last."""
        history, file = self._history, self._test.file
        everything = (*(other for other in history.files if other != file), *history.earlier)
        known = {other for each in self._solved for other in each.after}
        ran = [other for other in history.earlier if other not in history.skipped]
        of_file = tuple(other for other in ran if other.startswith(f'{file}::'))
        of_others = tuple(other for other in ran if not other.startswith(f'{file}::'))
        likely = [tuple(other for other in everything if other in known), tuple(history.left_behind)]
        for suspects in filter(None, [*likely, of_file if of_others else ()]):
            if self._fails_after(suspects):
                return culprits(suspects, self._fails_after)
        guess = bisected(of_others or of_file, self._fails_after)
        if guess and self._fails_after(guess):
            return guess
        return culprits(everything, self._fails_after) if everything and self._fails_after(everything) else ()

    def _beside_others(self) -> Diagnosis | None:
        """Which tests meet is a matter of chance, so it need not fail each time."""
        if self._history.workers == 1 or self._tries.failures:
            return None
        whole = tuple(each.id for each in runnable(self._run.tests, self._test.group))
        for others in filter(None, [self._history.beside, whole]):
            failures = self._tries.repeat(Setup(others, is_parallel=True), REPEATS + 1).count(Result.FAILS)
            if failures > 1 and self._tries.always(Result.PASSES, ALONE, REPEATS_ALONE):
                evidence = f'it never failed in a single process, but in {failures} of {REPEATS + 1} tries with workers'
                return self._found(PARALLEL, evidence)
        return None


def _gist(message: str) -> str:
    """A message without what differs from run to run: times, process ids and temporary paths."""
    return re.sub(r'/[^\s\'"]+|0x\w+|\d+([.:]\d+)+|\d{3,}', '', message)


def _differences(run: Record, attempt: Record) -> Iterator[str]:
    """How the tries have not been like the run."""
    then, now = run.environment, attempt.environment
    if then.get('host') != now.get('host'):
        yield f'the run was on {then.get("host") or "an unknown host"}, and this is {now.get("host")}'
    if described_gpus(then) != described_gpus(now):
        yield f'the run had {described_gpus(then) or "no GPU"}, and the tries had {described_gpus(now) or "none"}'
    packages = then.get('digests', {}).get('packages')
    if packages and packages != now.get('digests', {}).get('packages'):
        yield 'the installed packages are not those of the run'
