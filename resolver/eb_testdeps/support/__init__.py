"""Plumbing that knows nothing of tests or EasyBuild: errors, files, caches, processes, progress and text."""
