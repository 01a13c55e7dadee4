"""Installed modules and failed builds, as something to test."""
