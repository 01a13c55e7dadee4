"""What a project's tests need, found without running any of the project's code.

`gather` is the way in, and returns the types of `model`. For each pytest call of a command, it uses:

- `pytest_config`, which finds and reads pytest's configuration file;
- `discovery`, which lists the files that pytest will collect;
- `imports/`, which follows the imports of those files to the packages outside the project;
- `plugins`, which knows the plugins that the call's options and settings ask for;
- `merging`, which makes one need of several needs for the same name.

`declared/` reads the requirements that the project declares.

`archive` unpacks a source for all this, and `search` finds the tests of a project whose easyconfig names none.
"""
