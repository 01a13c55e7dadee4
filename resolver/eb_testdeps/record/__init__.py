"""The record of a run, which `run` writes and `report` draws."""
