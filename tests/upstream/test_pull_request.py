"""A maintainer's way from a red build to a pull request that upstream could merge."""

import re

import pytest

from eb_testdeps import load_record
from report.github import pull_request
from support import ROOT, UPSTREAM, our_parameters_in
from upstream.bed import Bed, counted_by_runner

pytestmark = [pytest.mark.slow, pytest.mark.upstream]
NEXT_GENERATION = {'2025b': '2026.1', '3.13.5': '3.14.2', '2025.07': '2026.05'}
BROKEN_TEST = 'test_data_transposed_in_place_is_written_without_errors'
REASON = 'NumPy 2.4 warns when strides are set'


def test_a_bump_goes_from_red_to_a_green_comment_and_builds_without_us(tmp_path, work):
    text = (UPSTREAM / 'm/mrcfile/mrcfile-1.5.4-gfbf-2025b.eb').read_text()
    for old, new in NEXT_GENERATION.items():
        text = text.replace(old, new)
    recipe = tmp_path / 'mrcfile-1.5.4-gfbf-2026.1.eb'
    recipe.write_text(text)
    bed = Bed(tmp_path, work, recipe.with_suffix(''))

    red, _ = bed.build('bumped', '--use-entrypoints')
    assert '4 of 865 tests failed, all with: DeprecationWarning' in red.out

    triaged = bed.run('eb-testdeps', 'triage', 'mrcfile/1.5.4-gfbf-2026.1', '--output=triaged')
    assert 'mrcfile: 4 failures: 4 real' in triaged.out

    deselect = [f'--deselect=glob:*::{BROKEN_TEST}', f'--reason={REASON}']
    updated = bed.run('eb-testdeps', 'update', recipe, 'triaged', *deselect, '--write')
    assert updated.status == 0, updated.text
    assert not our_parameters_in(recipe.read_text())

    finished = bed.run('eb-testdeps', 'finish', recipe)
    assert finished.status == 0, finished.text
    assert load_record(tmp_path / 'software/mrcfile/1.5.4-gfbf-2026.1/easybuild').is_green

    with pull_request(tmp_path, recipe) as github:
        tested = bed.run('eb', '--rebuild', *github.options, env=github.env)
    assert tested.status == 0, tested.text
    (comment,) = github.comments
    (bed.reports / 'comment.md').write_text(comment)
    quoted = re.findall(r'^> (.*(?:SUCCESS|mrcfile).*)', (ROOT / 'README.md').read_text(), re.M)
    assert quoted
    assert all(line in comment for line in quoted), comment
    assert any(BROKEN_TEST in gist and REASON in gist for gist in github.gists)

    stock, log = bed.build('edited')
    assert stock.status == 0, stock.text
    assert counted_by_runner(log) == {'passed': 861, 'deselected': 4}
    assert bed.run('eb', '--check-style', recipe).status == 0
