"""The requirements that a project declares, read without running any of its code.

To support a new kind of requirements file, write a reader for it (`setup_cfg` is a short example), and add one row to
`FORMATS` in `formats`. Name it in docs/easyconfigs.md. `formats` also has the names under which files in pip's own
format are found.

- `formats` lists the kinds of file, and reads them all into one `Project`.
- `pyproject`, `poetry`, `hatch`, `setup_cfg`, `setup_py`, `pkg_info` and `tox` are the readers. `project_file` has the
  types that they share. A reader only copies lists, as lines in pip's format; `requirements_file` parses those lines.
- `lookup` chooses the lists that are for the tests, and follows their includes.
- `for_building` gives the names that a project's build needs.
- `changes` compares the requirements of two versions.
"""
