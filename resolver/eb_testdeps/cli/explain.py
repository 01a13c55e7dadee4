"""Find the cause in an EasyBuild log that was made without our easyblocks.

The log may be compressed (gzip, bzip2, xz), cut to its tail, coloured, or pasted from a web page. The answer is the
commonest cause of failed tests; a crash, with its test and innermost frames; a time limit, lack of memory or signal; a
success that hides failed or unrun tests; the failed suites of PyTorch or TensorFlow; each package of a failed
`pip check`; or else the error of EasyBuild 4 or 5 itself.

It says "no test failure" only if the log shows that. The exit status is then 0, as for a text that shows nothing.

examples:
  eb-testdeps explain /tmp/eb-x1y2/easybuild-jax-0.4.25-20240723.165437.log
  xclip -o | eb-testdeps explain -
"""

from __future__ import annotations

import argparse
import os
import sys

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.cli import common
from eb_testdeps.explain.diagnosis import explain
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.render import explanation_json, explanation_markdown, explanation_text
from eb_testdeps.explain.scan import scan_log
from eb_testdeps.jax.profile import profile_named
from eb_testdeps.model.findings import errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('log', metavar='LOG', nargs='?', default='-', help='a file, or - for standard input')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the explanation, and return the exit status."""
    if options.log == '-' and sys.stdin.isatty():
        common.say('paste the log, then press Ctrl-D')
    file = os.dup(0) if options.log == '-' else options.log
    with open(file, 'rb') as stream:
        facts = scan_log(log_lines(stream, options.log))
    profile = profile_named(facts.easyconfig.partition('-')[0])
    explanation = explain(facts, lambda: _catalogue(facts.easyconfig, options), profile.hints)
    if options.format == 'json':
        common.print_json(**explanation_json(explanation))
    elif options.format == 'markdown':
        print(explanation_markdown(explanation))
    else:
        print(explanation_text(explanation))
    return 1 if errors(explanation.findings) else 0


def _catalogue(easyconfig: str, options: argparse.Namespace) -> Catalogue:
    """EasyBuild is slow to start, so it starts only if a fix is needed."""
    from eb_testdeps.eb import config
    from eb_testdeps.eb.easyconfig import catalogue

    config.configure(common.easybuild_options(options), modules=True)
    return catalogue.catalogue_for_name(easyconfig)
