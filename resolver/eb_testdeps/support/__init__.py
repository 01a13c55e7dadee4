"""General utilities, which know nothing of tests or EasyBuild.

errors      the exception that users see without a traceback
text        numbers, lists and one-line excerpts for messages
files       reading files with clear errors, and writing them atomically
shapes      checking the structure of data that users write
typed_json  reading the JSON files that we write into dataclasses
cache       caches on disk
processes   short-lived programs, exit statuses, and a pool of workers
progress    a progress bar, or progress lines in a log
replacing   replacing an attribute or a dictionary's items for a time
"""
