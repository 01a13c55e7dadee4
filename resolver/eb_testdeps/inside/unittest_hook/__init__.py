"""Counts the tests of unittest, which has no plugins. Importing `entry` wraps the methods that start a run."""
