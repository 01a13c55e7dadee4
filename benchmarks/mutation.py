"""Hold `check` against upstream's Python recipes: as they are, and with one needed dependency or extension taken out.

What a recipe needs is not decided by our own reading of its sources. It is what the METADATA of each package's wheel
requires, and the backend that pyproject.toml names. Of each recipe, one entry that alone brings such a package is taken
out. The check must then report every package that is lost, with entries that bring them all back.
"""

import random
import tarfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from email.parser import HeaderParser

from drawn_recipes import COLLECTION, Downloads, draw
from measure import WORK, best, show, timed, with_modules
from measure import easyconfig as easyconfig_text
from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.check.supply.easyconfigs import supply_from_easyconfigs
from eb_testdeps.eb import config
from eb_testdeps.eb.commands.check_easyconfig import EasyconfigCheck
from eb_testdeps.eb.easyconfig.lookups import QuickLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.model.findings import errors
from eb_testdeps.model.names import canonical
from eb_testdeps.report.text import check_text
from eb_testdeps.support.files import parse_toml

SOURCES = WORK / 'drawn-sources'
LISTS = ('builddependencies', 'dependencies', 'exts_list')
BACKENDS = {'mesonpy': 'meson-python', 'pdm': 'pdm-backend', 'poetry': 'poetry-core', 'sipbuild': 'sip'}


class Needs:
    """The names that a recipe's packages need for running, and for being built."""

    def __init__(self, easyconfig, downloads, markers):
        self.runtime = {}
        self.backends = {}
        for target in easyconfig.targets:
            self.runtime[target.index] = set(self._required(downloads.metadata_of(target), markers))
            self.backends[target.index] = set(self._backend(easyconfig.finder.source_of(target)))

    @staticmethod
    def _required(metadata, markers):
        if metadata.exists():
            for text in HeaderParser().parsestr(metadata.read_text(errors='replace')).get_all('Requires-Dist', ()):
                try:
                    requirement = Requirement(text)
                except InvalidRequirement:
                    continue
                if not requirement.marker or requirement.marker.evaluate({**markers, 'extra': ''}):
                    yield canonical(requirement.name)

    @staticmethod
    def _backend(source):
        if not source.endswith('.tar.gz'):
            return
        with tarfile.open(source) as archive:
            for member in archive:
                if member.name.partition('/')[2] == 'pyproject.toml':
                    system = parse_toml(archive.extractfile(member).read().decode(), source).get('build-system', {})
                    if 'build-backend' in system and 'backend-path' not in system:
                        module = system['build-backend'].partition('.')[0].partition(':')[0]
                        yield canonical(BACKENDS.get(module, module))


def _names(packages):
    names = {canonical(package.name) for package in packages}
    return names | {canonical(package.distribution) for package in packages if package.distribution}


def _lacking(easyconfig, needs, lookup, without=None):
    """The needed names that nothing brings. `without` is the index of an extension that no longer needs anything."""
    own = _names(easyconfig.recipe.packages)
    lacking = set()
    for with_build, names_by_target in ((False, needs.runtime), (True, needs.backends)):
        supply = supply_from_easyconfigs(easyconfig.closure(lookup, with_build).recipes)
        for index, names in names_by_target.items():
            if without is None or index != without:
                lacking |= {name for name in names - own if supply.named(name) is None}
    return lacking


def _with(easyconfig, key, entries):
    """QuickLookup remembers dependencies by path, so each variant gets a path of its own, in the same folder."""
    path = f'{easyconfig.path}.{random.getrandbits(64)}'
    return replace(easyconfig, path=path, parameters={**easyconfig.parameters, key: entries})


def _mutants(easyconfig, needs, lookup):
    """Yield each recipe that lacks one needed entry, with that entry's list and name, and the names that are lost."""
    lacking_before = _lacking(easyconfig, needs, lookup)
    for key in LISTS:
        entries = list(easyconfig.parameters.get(key) or ())
        for position, entry in enumerate(entries):
            if entry[0] in ('Python', easyconfig.name, '%(name)s', '%(namelower)s'):
                continue
            mutant = _with(easyconfig, key, entries[:position] + entries[position + 1 :])
            without = position if key == 'exts_list' else None
            if lost := _lacking(mutant, needs, lookup, without) - lacking_before:
                yield mutant, key, entry[0], lost, without


def _is_named(mutant, findings, lost, needs, lookup, without):
    """Whether the errors and warnings name all that is lost, and their entries bring it back."""
    relevant = [finding for finding in findings if finding.severity != 'note' and finding.package]
    as_extensions = {canonical(finding.package) for finding in relevant if finding.parameter == 'exts_list'}
    for finding in relevant:
        if finding.entry:
            entries = [*(mutant.parameters.get(finding.parameter) or ()), eval(finding.entry)]
            mutant = _with(mutant, finding.parameter, entries)
    return not (_lacking(mutant, needs, lookup, without) & lost) - as_extensions


def bundle(scratch, options):
    """The first 50 extensions of upstream's Python-bundle-PyPI, with their patches, up to the extensions step.

    The demo's Python lacks their backends. So pip is allowed to fetch those, which leaves the check no error to fix.
    """
    with_modules('Python')
    config.configure([f'--sourcepath={SOURCES}'], reading_only=True)
    upstream = Easyconfig.read(str(COLLECTION / 'p/Python-bundle-PyPI/Python-bundle-PyPI-2025.04-GCCcore-14.2.0.eb'))
    with ExitStack() as stack:
        downloads = Downloads(SOURCES, stack)
        for target in upstream.targets[:50]:
            downloads.fetch(target, '3.11')
    text = easyconfig_text(upstream.name, 'PythonBundle').replace('sources = [SOURCE_TAR_GZ]', '')
    text += f'exts_list = {upstream.parameters["exts_list"][:50]}\nsanity_pip_check = pip_no_build_isolation = False\n'
    (scratch / 'bundle.eb').write_text(text)
    (scratch / 'hooks.py').write_text('import os\ndef pre_extensions_hook(self): os._exit(0)\n')
    paths = [f'--prefix={scratch}', f'--sourcepath={SOURCES}', f'--hooks={scratch}/hooks.py']

    def eb(*flags):
        return timed(['eb', scratch / 'bundle.eb', '--ignore-locks', *paths, *flags], (0,))

    ours, stock = best(5, lambda: eb('--use-entrypoints'), eb)
    show('eb up to the first of 50 extensions', ours, 'without our hooks', stock, 'at most 3 s more')


def mutation(scratch, options):
    config.configure([f'--sourcepath={SOURCES}', f'--robot-paths={COLLECTION}'], reading_only=True)
    lookup = QuickLookup((str(COLLECTION),))
    counts = Counter()
    with ExitStack() as stack:
        downloads = Downloads(SOURCES, stack)
        for easyconfig in draw(options.seed, options.recipes, downloads):
            reader = SourceReader()
            check = EasyconfigCheck(easyconfig, lookup, reader)
            findings = check.findings()
            counts['recipes'] += 1
            counts['quiet'] += len(check_text(findings).splitlines()) <= 5
            counts['without a warning'] += all(finding.severity == 'note' for finding in findings)
            for finding in errors(findings):
                print(f'  error in {easyconfig.file_name}: {finding.message}')
            counts['with an error'] += bool(errors(findings))

            needs = Needs(easyconfig, downloads, check.installation_check.installation.for_building.markers)
            mutants = list(_mutants(easyconfig, needs, lookup))
            if not mutants:
                continue
            mutant, key, name, lost, without = random.Random(f'{options.seed} {easyconfig.name}').choice(mutants)
            findings = EasyconfigCheck(mutant, lookup, reader).findings()
            is_named = _is_named(mutant, findings, lost, needs, lookup, without)
            counts[f'less one of {key}'] += 1
            counts[f'named in {key}'] += is_named
            counts['errors'] += is_named and bool(errors(findings))
            if not is_named:
                print(f'  missed in {easyconfig.file_name} without {name}: {", ".join(sorted(lost))}')

    print(f'seed {options.seed}: {counts["recipes"]} unchanged recipes')
    for key in ('with an error', 'quiet', 'without a warning'):
        print(f'  {counts[key]} {key}')
    for key in LISTS:
        print(f'less one of {key}: {counts[f"named in {key}"]} of {counts[f"less one of {key}"]} are named')
    print(f'  {counts["errors"]} of those by an error, and the others by a warning')
