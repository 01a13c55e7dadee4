"""What a project's tests need. Nothing of the project is run to find that out.

`gather` does it all, and gives the types of `model`; `joining` puts several calls together.

What pytest collects: `pytest_config`, `discovery`, and `plugins` with its table `known_plugins`. What those files
import: `sources` scans each with `outline` and `imports`, and `graph` follows the imports with `locate` and
`conditions`. What the project declares: `declared` chooses among the lists of `requirements_file` and `project`, which
has `project_file`, `setup_py`, `tox` and `markers` behind it. `changes` compares two versions' lists, and `archive`
unpacks a source.
"""
