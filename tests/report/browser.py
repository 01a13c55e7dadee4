"""A page in a real browser."""

import json
import os
import shutil

import pytest

from support import execute


def in_browser(tmp_path, page, script):
    """The value of a script that runs after the page's own."""
    browser = shutil.which('chromium') or shutil.which('chromium-browser') or shutil.which('google-chrome')
    if not browser:
        pytest.skip('needs Chromium')
    probe = (
        f'<script>document.body.textContent = "RESULT" + JSON.stringify((() => {{ {script} }})()) + "RESULT"</script>'
    )
    (tmp_path / 'page.html').write_text(page + probe)
    quiet = [
        '--disable-gpu',
        '--disable-quic',
        '--no-first-run',
        '--disable-background-networking',
        '--disable-component-update',
        '--disable-sync',
    ]
    options = ['--headless', *quiet, f'--user-data-dir={tmp_path}/profile', *['--no-sandbox'] * (os.geteuid() == 0)]
    return json.loads(
        execute(browser, *options, '--dump-dom', (tmp_path / 'page.html').as_uri()).out.split('RESULT')[1]
    )
