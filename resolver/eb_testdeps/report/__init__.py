"""The record of a run, and the ways to draw it."""
