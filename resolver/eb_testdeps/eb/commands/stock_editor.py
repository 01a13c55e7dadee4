"""Edit the tests of a stock easyconfig through its own pytest command, so that it still builds without us."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

from eb_testdeps.eb.commands.editor import CannotEdit, Editor, updated
from eb_testdeps.eb.commands.first_runtest import parameters_for_first_tests
from eb_testdeps.eb.easyconfig.differences import without_test_parameters
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.edit.changes import ISOLATED_TESTS, AddTests, FixStaleRule, SetRetries, TestsChange
from eb_testdeps.edit.command_edits import CommandSource, Edit
from eb_testdeps.edit.definitions import extension_options
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.exclusion import CollectedTests, Deselect, Exclusion, Ignore, Keyword, name_for_comment
from eb_testdeps.edit.pytest_calls import (
    SOURCE_FOLDER,
    call_for_one_test,
    calls_that_run,
    calls_with_unseen_tests,
    option_for,
    read_test_command,
    shell_words,
    target_for,
    targets_of,
)
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.parameters import has_bare_percent
from eb_testdeps.model.settings import OWN, SANITY_CHECK
from eb_testdeps.record.model import Record
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.differences import Args, arguments_after_edit, has_changed_value, has_gained_option
from eb_testdeps.shell.pytest_args import Option
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined

#: Each try is written out, so more would make the command unreadable.
_TRIES = 3
_NO_PLACE = 'no edit of its test command was found that does just that'


class StockEditor(Editor):
    """`runs` are those of the package. They tell which tests it has, and whether they run in the sanity check."""

    def __init__(self, document: Document, package: str, runs: Sequence[Record]) -> None:
        super().__init__(document, package)
        self._runs = runs
        self._tests = CollectedTests(runs)
        self._is_sanity_check = runs[0].step == SANITY_CHECK
        #: The comment above the latest addition of each kind. The next one of that kind follows it.
        self._last_comments: dict[str, str] = {}

    def _add_tests(self, change: AddTests) -> list[Finding]:
        if self.target.step == OWN:
            raise InputError(f'{self.target.easyblock_name} has a test step of its own')
        values = parameters_for_first_tests(change, self._easyconfig, self.target, self._runs)
        self._set_parameters(values)
        return [updated(f'set runtest to {values["runtest"]!r}; build once to see that it passes there too')]

    def _change_tests(self, change: TestsChange) -> list[Finding]:
        description = str(change)
        if isinstance(change, FixStaleRule):
            self._fix_stale_option(Option(change.parameter, change.id), change.new_id)
        elif isinstance(change, SetRetries):
            self._run_apart(change.test_id, f'flaky, so it gets {_TRIES} tries', tries=_TRIES)
        else:
            reason = change.rule.reason
            if change.machines:
                reason += f' (seen only {change.machines})'
                description += f', on all machines, although it has failed only {change.machines}'
            for plain_id in self._tests.plain_ids(change.rule.id):
                if change.parameter == ISOLATED_TESTS:
                    self._run_apart(plain_id, reason, tries=1)
                else:
                    self._leave_out(plain_id, reason)
        return [updated(description)]

    # Leaving tests out

    def _leave_out(self, plain_id: str, reason: str) -> None:
        exclusions = self._exclusions_for(plain_id)
        self._refuse_emptying_a_call(plain_id)
        for exclusion in exclusions:
            if not self._calls_lacking(exclusion, plain_id):
                return
        for exclusion in exclusions:
            with contextlib.suppress(InputError), self.transaction():
                while calls := self._calls_lacking(exclusion, plain_id):
                    self._add_exclusion(exclusion, calls, plain_id, reason)
                return
        raise CannotEdit(_NO_PLACE, f'add {self._words_for(exclusions[0], plain_id)} to its pytest call')

    def _exclusions_for(self, plain_id: str) -> list[Exclusion]:
        """The exact ways to leave a test out. The one that the easyconfig uses already comes first."""
        exclusions = self._tests.exclusions(plain_id)
        if not exclusions:
            reason = 'no option of pytest would leave out just that'
            if not self._tests.is_complete:
                reason = 'no run has collected the whole suite, so it is not known what else would be left out'
            raise CannotEdit(reason, f'add {self._words_for(Deselect(self._tests.pytest_id(plain_id)), plain_id)}')

        calls = self._calls_that_run(plain_id)
        if not calls:
            if not any('pytest' in run.environment for run in self._runs):
                raise CannotEdit('pytest does not run its tests', 'write a patch that skips the test')
            raise CannotEdit(
                'its pytest call is not in the easyconfig', f'pass pytest {self._words_for(exclusions[0], plain_id)}'
            )
        arguments = calls[0].arguments
        uses_keywords = arguments.has('-k') and not arguments.has('--deselect')
        needs_exceptions = any(isinstance(exclusion, Keyword) and exclusion.has_exceptions for exclusion in exclusions)
        # Under --pyargs, pytest's ids depend on where the package is found.
        if arguments.has('--pyargs') or (uses_keywords and not needs_exceptions):
            exclusions.reverse()
        return exclusions

    def _calls_that_run(self, plain_id: str) -> list[Call]:
        command = self._command()
        calls = calls_that_run(command, plain_id)
        # A call that has started and could not collect is not among a record's `collected_calls`.
        if any(run.having('error', 'crashed', 'timeout') and not run.collected for run in self._runs):
            return calls
        collected_count = max(len(run.collected_calls) for run in self._runs)
        unseen = calls_with_unseen_tests(command, collected_count)
        return [call for call in calls if call not in unseen] or calls

    def _refuse_emptying_a_call(self, plain_id: str) -> None:
        """pytest fails if it has no test to run, and collects a file that it is given despite --ignore."""
        is_named = matcher(plain_id)
        is_ignored = any(isinstance(exclusion, Ignore) for exclusion in self._tests.exclusions(plain_id))
        for call in self._command().calls:
            targets = targets_of(call) or []
            named_targets = [target for target in targets if is_named(target)]
            tests = list(chain.from_iterable(map(self._tests.named_by, targets)))
            has_no_other_test = self._tests.is_complete and bool(tests) and all(map(is_named, tests))
            if has_no_other_test or (targets and named_targets == targets):
                raise CannotEdit('a pytest call runs nothing else', f'remove the call that runs {targets[0]}')
            if named_targets and is_ignored:
                raise CannotEdit('a pytest call is given that file', f'remove {named_targets[0]} from its arguments')

    def _calls_lacking(self, exclusion: Exclusion, plain_id: str) -> list[Call]:
        lacking = []
        for call in self._calls_that_run(plain_id):
            if isinstance(exclusion, Keyword):
                is_there = _has_clause(call.arguments.last('-k') or '', exclusion)
            else:
                is_there = option_for(exclusion, call) in call.arguments.options
            if not is_there:
                lacking.append(call)
        return lacking

    def _add_exclusion(self, exclusion: Exclusion, calls: Sequence[Call], plain_id: str, reason: str) -> None:
        """Edit the first of these calls. The others may share its text, and then get the same change."""
        call = calls[0]
        old = self._command()
        source = self._source()
        if isinstance(exclusion, Keyword) and call.arguments.has('-k'):
            comment = self._unless_repeated(f'{name_for_comment(plain_id)}: {reason}', kind='-k')
            edits = chain(
                source.adding_to_lists(exclusion.selector, reason),
                source.adding_to_lists(exclusion.clause, reason),
                source.extending_expression(f' and {exclusion.clause}', comment),
            )
        else:
            option = self._new_option(exclusion, call)
            if option.name == '-k' and source.has_conditional_keywords():
                raise InputError('only the last -k counts, and other machines have one')
            comment = self._unless_repeated(reason, kind=option.name)
            in_lists = source.adding_to_lists(shlex.quote(option.value or ''), comment)
            edits = chain(in_lists, source.adding_words(shell_words(option), comment))
        has_gained = partial(self._has_gained, exclusion)
        self._make_first(edits, partial(_has_changed_only, old, calls=calls, is_wanted=has_gained))

    def _has_gained(self, exclusion: Exclusion, call: Call, args: Args) -> bool:
        expression = call.arguments.last('-k')
        if not isinstance(exclusion, Keyword) or expression is None:
            return has_gained_option(call.args, args, self._new_option(exclusion, call))
        if 'or' in _top_level_tokens(expression):  # `and` would hold only for its last part
            return False
        wanted = [f'{expression} and {exclusion.clause}']
        if _is_negated_group(expression):
            wanted.append(f'{expression.removesuffix(")")} or {exclusion.selector})')
        return any(has_changed_value(call.args, args, Option('-k', expression), value) for value in wanted)

    def _new_option(self, exclusion: Exclusion, call: Call) -> Option:
        if not isinstance(exclusion, Keyword):
            return option_for(exclusion, call)
        # Only the last -k counts, so ours must repeat one that the project's own settings have.
        for run in self._runs:
            for test in run.having('deselected'):
                if test.rule.startswith('-k ') and not call.arguments.has('-k'):
                    return Option('-k', f'({test.rule.removeprefix("-k ")}) and {exclusion.clause}')
        return Option('-k', exclusion.clause)

    def _words_for(self, exclusion: Exclusion, plain_id: str) -> str:
        calls = self._calls_that_run(plain_id) or [Call(args=(), cwd=SOURCE_FOLDER)]
        if isinstance(exclusion, Keyword) and (expression := calls[0].arguments.last('-k')):
            return shell_words(Option('-k', f'({expression}) and {exclusion.clause}'))
        return shell_words(self._new_option(exclusion, calls[0]))

    # Running a test in a call of its own

    def _run_apart(self, plain_id: str, reason: str, tries: int) -> None:
        words = f'&& pytest {shlex.quote(plain_id)}'
        try:
            exclusions = self._exclusions_for(plain_id)
            calls = self._calls_that_run(plain_id)
            target = target_for(calls[0], plain_id)
            if any(call.arguments.targets == (target,) for call in calls):
                return
            if tries == 1 and Deselect(target) in exclusions:
                with contextlib.suppress(InputError):
                    self._add_to_list_of_isolated_tests(target, calls, reason)
                    return
            own_calls = self._own_calls(calls, plain_id, tries)
            words = ' '.join(own_calls)
            self._leave_out(plain_id, f'{reason}; runs in a call of its own')
            for own_call, model in own_calls.items():
                self._append_calls(own_call, target_for(model, plain_id), model, tries)
        except InputError as error:
            exclusions = self._tests.exclusions(plain_id) or [Deselect(plain_id)]
            fix = f'add {self._words_for(exclusions[0], plain_id)} to its pytest call, and after that: {words}'
            raise CannotEdit(str(error), fix) from error

    def _own_calls(self, calls: Sequence[Call], plain_id: str, tries: int) -> dict[str, Call]:
        """The shell text that runs a test alone, once for each way in which these calls run it."""
        models = [call for call in calls if not call.fallback and not call.arguments.continues_earlier_call]
        if len({call.arguments.filters for call in models}) != 1:
            raise InputError('it is not known which of its pytest calls run that test')
        own_calls: dict[str, Call] = {}
        for model in models:
            text = call_for_one_test(self.target.options, model, plain_id)
            # The project's settings may demand a coverage that one test cannot reach.
            if any(package.get('name') == 'pytest-cov' for run in self._runs for package in run.packages):
                text += ' --no-cov'
            if tries > 1:
                text = f'({" || ".join([text] * tries)})'
            if not _has_same_variables(own_calls.setdefault(f'&& {text}', model), model):
                raise InputError('its pytest calls run that test with different variables')
        return own_calls

    def _add_to_list_of_isolated_tests(self, target: str, calls: Sequence[Call], reason: str) -> None:
        """Use a list from which the easyconfig makes both a --deselect and a call, if it has one."""
        old = self._command()

        def is_right(new: Command) -> bool:
            own_steps = [new_call.step for new_call in new.calls if new_call.arguments.targets == (target,)]
            has_gained = partial(self._has_gained, Deselect(target))
            return len(own_steps) == 1 and _has_changed_only(old, new, calls, has_gained, own_steps)

        self._make_first(self._source().adding_to_lists(shlex.quote(target), reason), is_right)

    def _append_calls(self, words: str, target: str, model: Call, count: int) -> None:
        old = self._command()
        last_call = old.calls[-1]
        ends_in_call = last_call.step == len(old.steps) - 1 and not old.ends_in_background
        if not ends_in_call or last_call.conditional or last_call.cwd != model.cwd:
            raise InputError('the command goes on after its tests')

        def is_right(new: Command) -> bool:
            new_calls = new.calls[len(old.calls) :]
            old_arguments = arguments_after_edit(old, new, new_steps=[call.step for call in new_calls])
            if old_arguments != [call.args for call in old.calls] or len(new_calls) != count:
                return False
            first = new_calls[0]
            is_like_model = first.cwd == model.cwd and _has_same_variables(model, first)
            follows_success = new.steps[first.step].before == '&&'
            return is_like_model and follows_success and all(target in call.args for call in new_calls)

        comment = self._unless_repeated('the tests that cannot run with the others', kind='call')
        self._make_first(self._source().adding_words(words, comment), is_right)

    # Options that match nothing

    def _fix_stale_option(self, option: Option, new_value: str) -> None:
        def is_fixed(call: Call, args: Args) -> bool:
            if new_value:
                return has_changed_value(call.args, args, option, new_value)
            return has_gained_option(args, call.args, option)

        while calls := [call for call in self._command().calls if option in call.arguments.options]:
            old = self._command()
            if new_value:
                edits = self._source().replacing_value(option.value or '', new_value)
            else:
                edits = self._source().removing_option(option.name, option.value or '')
            self._make_first(edits, partial(_has_changed_only, old, calls=calls, is_wanted=is_fixed))

    # Trying edits

    def _make_first(self, edits: Iterable[Edit], is_right: Callable[[Command], bool]) -> None:
        """Make the first edit after which the command is right, and nothing else has changed."""
        others = self._all_but_command(self._easyconfig)
        had_bare_percent = self._has_bare_percent(self._easyconfig)
        for edit in edits:
            with contextlib.suppress(InputError):
                edit()
                easyconfig = Easyconfig.read(self._document.path, self._document.result())
                command = self._command(easyconfig)
                has_no_other_effect = self._all_but_command(easyconfig) == others
                is_formattable = had_bare_percent or not self._has_bare_percent(easyconfig)
                if is_right(command) and has_no_other_effect and is_formattable and _is_valid_shell(command):
                    self._reload()
                    return
            self._document.drop_edits()
        raise InputError(_NO_PLACE)

    def _has_bare_percent(self, easyconfig: Easyconfig) -> bool:
        return has_bare_percent(easyconfig.target_named(self._package).options.get('runtest'))

    def _all_but_command(self, easyconfig: Easyconfig) -> tuple[object, ...]:
        """The values that may share a local variable with the command."""
        parameters = without_test_parameters(easyconfig.parameters)
        if self._is_sanity_check:
            parameters.pop('sanity_check_commands', None)
            return parameters, [target.settings() for target in easyconfig.targets]
        return parameters, self._other_settings(easyconfig)

    def _command(self, easyconfig: Easyconfig | None = None) -> Command:
        easyconfig = easyconfig or self._easyconfig
        if not self._is_sanity_check:
            target = easyconfig.target_named(self._package)
            return read_test_command(target.settings(SOURCE_FOLDER).shell_string or '')
        sanity_check = easyconfig.software.value('sanity_check_commands') or ()
        commands = [command if isinstance(command, str) else joined(' ', *command) for command in sanity_check]
        return read_test_command('; '.join(f'({command})' for command in commands))

    def _source(self) -> CommandSource:
        if self._is_sanity_check:
            return CommandSource(self._document, None, ['sanity_check_commands'])
        options = None
        if self.target.index is not None:
            with contextlib.suppress(InputError):  # the command may well be at the top level
                options = extension_options(self._document, self.target.index)
        return CommandSource(self._document, options, STOCK_PARAMETERS)

    def _unless_repeated(self, comment: str, kind: str) -> str:
        is_repeated = self._last_comments.get(kind) == comment and comment[:40] in ' '.join(
            self._document.comments.values()
        )
        self._last_comments[kind] = comment
        return '' if is_repeated else comment


def _has_changed_only(
    old: Command,
    new: Command,
    calls: Sequence[Call],
    is_wanted: Callable[[Call, Args], bool],
    new_steps: Sequence[int] = (),
) -> bool:
    """Whether the first of `calls` has the wanted change, the others have that or none, and all else is as it was."""
    new_arguments = arguments_after_edit(old, new, new_steps)
    if new_arguments is None:
        return False
    for old_call, args in zip(old.calls, new_arguments):
        if args == old_call.args and old_call != calls[0]:
            continue
        if old_call not in calls or not is_wanted(old_call, args):
            return False
    return True


def _has_same_variables(model: Call, call: Call) -> bool:
    """A variable that is set after `||` has no known value. A retry mostly just sets it again."""
    return all(call.env.get(name) in (model.env.get(name), UNKNOWN) for name in {*model.env, *call.env})


def _is_valid_shell(command: Command) -> bool:
    """Our own reading of a command forgives much that bash does not, such as two operators in a row."""
    return (
        subprocess.run(['bash', '-n'], input=command.text.encode(errors='replace'), capture_output=True).returncode == 0
    )


def _has_clause(expression: str, keyword: Keyword) -> bool:
    if _is_negated_group(expression) and f' or {keyword.selector} or ' in f'{expression.removesuffix(")")} or ':
        return True
    return f' {keyword.clause} ' in f' {expression} '


def _is_negated_group(expression: str) -> bool:
    """Whether a -k expression has the form `not (...)`."""
    return _top_level_tokens(expression) == ['not', ')'] and expression.endswith(')')


def _top_level_tokens(expression: str) -> list[str]:
    """The words of a -k expression outside of brackets. A group in brackets is represented by its `)`."""
    tokens = []
    depth = 0
    for token in re.findall(r'[()]|[^\s()]+', expression):
        depth += {'(': 1, ')': -1}.get(token, 0)
        if depth == 0:
            tokens.append(token)
    return tokens
