"""Auditing many easyconfigs or modules at once."""
