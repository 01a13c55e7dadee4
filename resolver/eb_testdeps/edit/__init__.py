"""Changing easyconfigs: `convert` and `check --fix`."""
