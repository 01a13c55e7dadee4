"""Draws records, and does nothing else.

`summary` has the sentences that all drawings share. `text`, `markdown`, `html` and `junit` each draw one record, and
`compare` several. `markup` has the pieces of Markdown, in which users' text stays text, and `provenance` its first
paragraph.
"""
