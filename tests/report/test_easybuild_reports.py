"""Our section in EasyBuild's test report, and what an upload carries."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from support import PASSING, write

NOISY = {
    'tests/test_a.py': (
        'import pytest\n@pytest.mark.parametrize("n", range(300))\ndef test_a(n): raise KeyError("lost")\n'
        'def test_b(): pass\n'
    )
}


def test_dump_test_report_has_our_section_for_red_and_green_builds(site, tmp_path):
    green = site.package(
        PASSING, 'green', test_paths=['tests'], deselected_tests={'tests/test_a.py::test_two': 'hangs on NFS'}
    )
    site.eb(
        green,
        site.package(NOISY, 'red', runtest='pytest tests'),
        '--use-entrypoints',
        f'--dump-test-report={tmp_path}/report.md',
    )
    top = (tmp_path / 'report.md').read_text().partition('#### Overview')[0]
    assert top.startswith('#### Test result') and top.count('#### Tests (eb-testdeps)') == 1
    assert '**PASSED** `green-1.0.eb`' in top and '| `tests/test_a.py::test_two` | `hangs on NFS` |' in top
    assert "red tests FAILED: 300 of 301 tests failed, all with: KeyError: `'lost'`" in top and '- fix: ' in top


def test_an_upload_carries_the_whole_summary(site, tmp_path):
    gists = []

    class StandIn(BaseHTTPRequestHandler):
        def do_POST(self):
            gists.append(json.loads(self.rfile.read(int(self.headers['Content-Length']))))
            self.send_response(201)
            self.end_headers()
            self.wfile.write(b'{"html_url": "stand-in"}')

    with HTTPServer(('127.0.0.1', 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hooks = f"""
            from easybuild.tools import github, options
            github.GITHUB_API_URL = 'http://127.0.0.1:{server.server_port}'
            """
        keyring = {'keyring/__init__.py': 'def get_password(*_): return "stand-in"', 'hooks.py': hooks}
        env = {'PYTHONPATH': write(tmp_path / 'stand-in', keyring), 'no_proxy': '127.0.0.1'}
        options = ['--upload-test-report', '--github-user=stand-in', f'--hooks={tmp_path}/stand-in/hooks.py']
        result = site.eb(site.bundle(NOISY, options={'runtest': 'pytest tests'}), *options, env=env)
        server.shutdown()
    assert gists, result.text
    (partial_log,) = gists[0]['files'].values()
    summary = result.out[result.out.index('jax tests FAILED') :].partition('\n== ')[0]
    assert 'failures, by cause' in summary and summary in partial_log['content']
