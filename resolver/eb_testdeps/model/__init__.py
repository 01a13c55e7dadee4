"""The types that all other parts use: findings, easyconfig parameters, settings and profiles."""
