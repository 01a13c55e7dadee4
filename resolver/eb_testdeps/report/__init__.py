"""Format records for people and for other tools. Nothing here runs a test or decides a verdict.

A format passes users' text through `support.text.printable` or its own escaping, and shows the errors that belong to no
test. tests/report/test_formats.py holds each of `cli.report.FORMATTERS` to that.

`summary`       the sentences that all formats share, such as the verdict's line
`text`          a record or findings as plain text
`brief`         a green record in a few lines, for a build's console
`markdown`      a record or findings as a GitHub comment
`provenance`    that comment's paragraph on what was tested, and where
`pull_request`  the records of an `eb` session, for its test report and its comment
`secrets`       hides secrets in those two
`markup`        the building blocks of Markdown, in which a user's text stays text
`junit`         a record as JUnit XML
`html`          a record or a stack as one page, made of page.html and record.js or stack.js
`compare`       a comparison of runs as text, Markdown or JSON
`stack`         the results of many modules as text, Markdown or JSON
`triage`        the diagnoses of `eb-testdeps triage` as text or Markdown
"""
