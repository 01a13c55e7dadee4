"""Decide what to try for one failed test, and what the tries show.

The test first runs alone. If it fails alone, we look for something that makes it pass: an earlier test, an unset
variable, or another module. If it passes alone, we look for something that makes it fail: xdist, or other tests. A
cause is named only once repeated tries have confirmed it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.record.causes import cause_key, is_same_failure
from eb_testdeps.record.diagnosis import (
    DEPENDENCY,
    ENVIRONMENT,
    FLAKY,
    ORDER,
    PARALLEL,
    REAL,
    UNKNOWN,
    Diagnosis,
    leaked_variables_clause,
)
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.retest.triage.alternatives import Alternative
from eb_testdeps.retest.triage.history import History, collected_before, runnable_tests
from eb_testdeps.retest.triage.runner import Conditions, OutOfTime, TryRunner
from eb_testdeps.retest.triage.search import Suspects, bisect, culprits
from eb_testdeps.retest.triage.tries import ALONE, Result, Tries
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count, joined, one_line, some

#: A cause is confirmed once the tries with it, and those without it, have each gone the same way this often.
_REPEATS = 3
#: A test fails by itself once it has done so this often in a row.
_REPEATS_ALONE = 5
#: Which tests run at the same time is a matter of chance, so a try with workers is made this often.
_REPEATS_WITH_WORKERS = 4
_SKIP_REASON_WIDTH = 50


class Diagnoser:
    """Finds the cause of one failure of a run. The causes in the `earlier_diagnoses` are the first suspects."""

    def __init__(
        self, test: TestResult, run: Record, history: History, runner: TryRunner, earlier_diagnoses: Sequence[Diagnosis]
    ) -> None:
        self._test = test
        self._run = run
        self._history = history
        self._runner = runner
        self._earlier_diagnoses = earlier_diagnoses
        self._tries = Tries(test, runner)

    def diagnose(self) -> Diagnosis:
        """Run the test until its kind of failure is known, or the runner's deadline has passed."""
        try:
            alone = self._tries.first(ALONE)
            if alone is Result.FAILS:
                return self._diagnose_failing_alone()
            if alone is Result.PASSES:
                return self._diagnose_passing_alone()
        except OutOfTime:
            if not self._tries.total:
                return self._diagnosis(UNKNOWN, 'the time ran out before a try had ended')
            return self._diagnosis(UNKNOWN, f'the time ran out; until then {self._failure_rate()}')
        latest = self._tries.latest
        outcome = joined(': ', latest.outcome, one_line(latest.message))
        return self._diagnosis(UNKNOWN, f'alone it neither passes nor fails as it did ({outcome})')

    def _diagnosis(self, kind: str, evidence: str, **details: Any) -> Diagnosis:
        return Diagnosis(
            id=self._test.id,
            kind=kind,
            evidence=evidence,
            group=self._test.group,
            tries=self._tries.total,
            failures=self._tries.failures,
            **details,
        )

    def _failure_rate(self) -> str:
        return f'it failed in {self._tries.failures} of {count(self._tries.total, "try", "tries")}'

    def _diagnose_mixed_results(self) -> Diagnosis:
        """The tries have gone different ways. A few more tell how often the test fails."""
        with contextlib.suppress(OutOfTime):
            self._tries.repeat(ALONE, _REPEATS_ALONE)
        if self._tries.is_flaky:
            return self._diagnosis(FLAKY, self._failure_rate())
        evidence = f'{self._failure_rate()}, and never both passed and failed in tries that were alike'
        return self._diagnosis(UNKNOWN, evidence)

    # The test fails alone: what makes it pass?

    def _diagnose_failing_alone(self) -> Diagnosis:
        if not self._tries.always(Result.FAILS, ALONE, _REPEATS_ALONE):
            return self._diagnose_mixed_results()
        evidence = f'alone it failed {_REPEATS_ALONE} times in a row'
        message = self._tries.latest.message
        if not is_same_failure(message, self._test.message):
            evidence += f', but with another message than in the run ({one_line(message)})'
        if self._runner.has_changed_source() and self._tries.alone_in_used_source() is Result.PASSES:
            evidence += '; it passes once its own failure has left files in the source, as a retry would find them'

        diagnosis = self._try_after_tests_of_its_file() or self._try_without_variables() or self._try_other_modules()
        if diagnosis:
            return diagnosis
        if self._test.hints:
            evidence += f'; a guess, which no installed module bears out: {self._test.hints[0]}'
        return self._diagnosis(REAL, evidence)

    def _try_after_tests_of_its_file(self) -> Diagnosis | None:
        """The test may need an earlier test of its file, which xdist gave to another worker."""
        before = collected_before(self._test, self._run)
        predecessors = tuple(test.id for test in before if test.file == self._test.file)
        if set(predecessors) <= set(self._history.earlier_tests):
            return None
        needed = self._fewest_that_make_it_pass(predecessors, lambda test_ids: Conditions(preceded_by=test_ids))
        if not needed:
            return None
        evidence = f'it passes only after {some(needed)}, which did not run in its process'
        return self._diagnosis(PARALLEL, evidence, needs=needed)

    def _try_without_variables(self) -> Diagnosis | None:
        known_causes = [diagnosis.variables for diagnosis in self._earlier_diagnoses if diagnosis.kind == ENVIRONMENT]
        for suspects in dict.fromkeys([*known_causes, *self._runner.suspect_variables(self._test)]):
            names = self._fewest_that_make_it_pass(suspects, lambda names: Conditions(without_variables=names))
            if names:
                evidence = f'alone it fails, but it passed {_REPEATS} times without {" and ".join(names)}'
                in_command = all(map(self._runner.is_set_by_command, names))
                return self._diagnosis(ENVIRONMENT, evidence, variables=names, in_command=in_command)
        return None

    def _fewest_that_make_it_pass(
        self, suspects: Suspects, conditions_for: Callable[[Suspects], Conditions]
    ) -> Suspects:
        """The fewest suspects under whose conditions the test passes each time; empty if all together do not help."""

        def passes_with(chosen: Suspects) -> bool:
            return self._tries.first(conditions_for(chosen)) is Result.PASSES

        if not passes_with(suspects):
            return ()
        fewest = culprits(suspects, passes_with)
        if fewest and self._tries.always(Result.PASSES, conditions_for(fewest), _REPEATS):
            return fewest
        return ()

    def _try_other_modules(self) -> Diagnosis | None:
        known_fixes = {diagnosis.module for diagnosis in self._earlier_diagnoses}
        alternatives = self._runner.alternatives(self._test)
        for alternative in sorted(alternatives, key=lambda alternative: alternative.module not in known_fixes):
            with contextlib.suppress(InputError):  # the module cannot be loaded beside the others
                diagnosis = self._try_module(alternative)
                if diagnosis:
                    return diagnosis
        return None

    def _try_module(self, alternative: Alternative) -> Diagnosis | None:
        conditions = Conditions(module=alternative.module)
        result = self._tries.first(conditions)
        # A project knows what fails with the versions that it declares, and skips that.
        is_fixed = result is Result.PASSES or (result is Result.SKIPS and alternative.is_declared)
        if not is_fixed or not self._tries.always(result, conditions, _REPEATS):
            return None
        if result is Result.PASSES:
            outcome = 'passed'
        else:
            outcome = f'skipped ({one_line(self._tries.latest.message, _SKIP_REASON_WIDTH)})'
        evidence = joined('; ', f'alone it fails, but with {alternative} it {outcome}', *self._test.hints[:1])
        return self._diagnosis(
            DEPENDENCY,
            evidence,
            module=alternative.module,
            entry=alternative.recipe.entry,
            is_second_version=alternative.is_second_version,
            parameter=self._runner.parameter_for(alternative),
        )

    # The test passes alone: what makes it fail?

    def _diagnose_passing_alone(self) -> Diagnosis:
        if not self._tries.always(Result.PASSES, ALONE, _REPEATS):
            return self._diagnose_mixed_results()
        diagnosis = self._try_in_a_worker() or self._try_after_other_tests() or self._try_beside_other_tests()
        if diagnosis:
            return diagnosis
        if self._tries.failures:
            return self._diagnose_mixed_results()

        how = 'alone and after the same tests' if self._history.earlier_tests else 'alone'
        evidence = f'it failed in the run, and in none of {self._tries.total} tries, {how}'
        difference = _difference_in_environment(self._run, self._runner.latest_record)
        if difference:
            evidence += f'; but {difference}'
        else:
            evidence += "; it may fail rarely, or by a variable that only the run's shell had"
        return self._diagnosis(UNKNOWN, evidence)

    def _try_in_a_worker(self) -> Diagnosis | None:
        if self._history.workers > 1 and self._tries.always(Result.FAILS, Conditions(is_parallel=True), _REPEATS):
            evidence = f'it passed {_REPEATS} times without workers, and failed as often as the only test of a worker'
            return self._diagnosis(PARALLEL, evidence)
        return None

    def _try_after_other_tests(self) -> Diagnosis | None:
        polluters = self._find_polluters()
        if not polluters:
            return None
        # Importing the polluters' files may be enough to break the test.
        files = _unique(node_id.partition('::')[0] for node_id in polluters)
        if self._test.file not in files and self._fails_after(files):
            polluters = files
        if not self._tries.always(Result.FAILS, Conditions(preceded_by=polluters), _REPEATS):
            return None

        steps = ' and '.join(map(_describe_polluter, polluters))
        evidence = f'it passed {_REPEATS} times alone, and failed as often after {steps}'
        if self._tries.alone_in_used_source() is Result.FAILS:
            evidence += ', whose changes to the source folder make it fail in a new process too'
            return self._diagnosis(ORDER, evidence, after=polluters, through_files=True)
        if self._only_reports_teardown_of(polluters):
            evidence = f'it only reports the teardown of a fixture of {polluters[0]}, which has the same error alone'
            return self._diagnosis(REAL, evidence, after=polluters)
        variables = self._variables_changed_by(polluters)
        evidence += leaked_variables_clause(polluters, variables)
        return self._diagnosis(ORDER, evidence, after=polluters, variables=variables)

    def _find_polluters(self) -> Suspects:
        """The tests or imported files after which the test fails; empty if none are found.

        The few likely suspects are tried first. Everything together comes last, as the run has shown that already.
        """
        history = self._history
        other_files = [file for file in history.imported_files if file != self._test.file]
        everything = (*other_files, *history.earlier_tests)

        known_polluters: set[str] = set()
        for diagnosis in self._earlier_diagnoses:
            known_polluters.update(diagnosis.after)
        executed = [test_id for test_id in history.earlier_tests if test_id not in history.skipped_tests]
        prefix = f'{self._test.file}::'
        in_same_file = tuple(test_id for test_id in executed if test_id.startswith(prefix))
        in_other_files = tuple(test_id for test_id in executed if not test_id.startswith(prefix))

        likely = [
            tuple(node_id for node_id in everything if node_id in known_polluters),
            tuple(history.changed_variables),  # the tests that have left a variable changed
        ]
        if in_other_files:
            likely.append(in_same_file)
        for suspects in likely:
            if suspects and self._fails_after(suspects):
                return culprits(suspects, self._fails_after)

        guess = bisect(in_other_files or in_same_file, self._fails_after)
        if guess and self._fails_after(guess):
            return guess
        if everything and self._fails_after(everything):
            return culprits(everything, self._fails_after)
        return ()

    def _fails_after(self, node_ids: Suspects) -> bool:
        return self._tries.first(Conditions(preceded_by=node_ids)) is Result.FAILS

    def _only_reports_teardown_of(self, polluters: Suspects) -> bool:
        """Whether the error comes from a fixture of the one polluting test.

        pytest gives the error in a shared fixture's teardown to the last test in its scope, whichever that is.
        """
        if self._test.outcome != 'error' or len(polluters) != 1 or '::' not in polluters[0]:
            return False
        polluter = polluters[0]
        message = self._tries.latest.message
        polluter_alone = self._runner.run_test(replace(self._test, id=polluter), ALONE)
        has_same_error = polluter_alone.outcome == 'error' and cause_key(polluter_alone.message) == cause_key(message)
        had_error_in_run = any(test.id == polluter for test in self._run.having('error'))
        return has_same_error and not had_error_in_run

    def _variables_changed_by(self, test_ids: Suspects) -> tuple[str, ...]:
        names: list[str] = []
        for test_id in test_ids:
            names.extend(self._history.changed_variables.get(test_id, ()))
        return _unique(names)

    def _try_beside_other_tests(self) -> Diagnosis | None:
        """Run the test with workers: beside the tests that ran at the same time, and then beside its whole group."""
        if self._history.workers == 1 or self._tries.failures:
            return None
        whole_group = tuple(test.id for test in runnable_tests(self._run.tests, self._test.group))
        for test_ids in (self._history.concurrent_tests, whole_group):
            if not test_ids:
                continue
            results = self._tries.repeat(Conditions(preceded_by=test_ids, is_parallel=True), _REPEATS_WITH_WORKERS)
            failures = results.count(Result.FAILS)
            if failures > 1 and self._tries.always(Result.PASSES, ALONE, _REPEATS_ALONE):
                rate = f'{failures} of {_REPEATS_WITH_WORKERS} tries'
                return self._diagnosis(PARALLEL, f'it never failed in a single process, but in {rate} with workers')
        return None


def _describe_polluter(node_id: str) -> str:
    if '::' in node_id:
        return node_id
    return f'importing {node_id}'


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _difference_in_environment(run: Record, latest_try: Record) -> str | None:
    """The first way in which the tries' machine or packages are known to differ from the run's."""
    run_host = run.environment.get('host')
    try_host = latest_try.environment.get('host')
    if run_host != try_host:
        return f'the run was on {run_host or "an unknown host"}, and this is {try_host}'

    run_gpus = described_gpus(run.environment)
    try_gpus = described_gpus(latest_try.environment)
    if run_gpus != try_gpus:
        return f'the run had {run_gpus or "no GPU"}, and the tries had {try_gpus or "none"}'

    run_packages = run.environment.get('digests', {}).get('packages')
    try_packages = latest_try.environment.get('digests', {}).get('packages')
    if run_packages and run_packages != try_packages:
        return 'the installed packages are not those of the run'
    return None
