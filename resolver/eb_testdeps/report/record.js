// Builds the page of one record. It runs at the end of page.html, whose functions and `data` it uses.
const MAX_TESTS_PER_CAUSE = 10;
const MAX_SLOW_TESTS = 10;
const tests = data.tests.map(([name, outcome, seconds, message, detail]) => ({name, outcome, seconds, message, detail}));

function secondsCell(seconds) {
  return make('span', 'number', seconds ? `${seconds.toFixed(2)} s` : '');
}

function moreNote(count) {
  return make('p', 'dim', `and ${number(count)} more, under All tests`);
}

function causeDetails(cause) {
  const summary = make('summary', '', `${number(cause.tests.length)} \u00d7 `, tag(cause.outcome), ` ${cause.message}`);
  const details = make('details', '', summary);
  for (const hint of cause.hints) {
    details.append(make('p', '', `Hint (a guess): ${hint}`));
  }
  for (const index of cause.tests.slice(0, MAX_TESTS_PER_CAUSE)) {
    details.append(make('p', 'dim', tests[index].name));
  }
  if (cause.tests.length > MAX_TESTS_PER_CAUSE) {
    details.append(moreNote(cause.tests.length - MAX_TESTS_PER_CAUSE));
  }
  const example = tests[cause.tests[0]];
  if (example.detail) {
    details.append(make('pre', '', example.detail));
  }
  return details;
}

function causeList(causes) {
  const elements = causes.slice(0, PAGE_SIZE).map(causeDetails);
  if (causes.length > PAGE_SIZE) {
    elements.push(moreNote(causes.length - PAGE_SIZE));
  }
  return elements;
}

function findingRow(finding) {
  const text = make('div', '', finding.message);
  for (const line of finding.evidence || []) {
    text.append(make('div', 'dim', line));
  }
  if (finding.fix) {
    text.append(make('div', '', `Fix: ${finding.fix}`));
  }
  return [tag(finding.severity), text];
}

function slowTestRow(test) {
  return [test.name, secondsCell(test.seconds)];
}

function testRow(test) {
  const text = make('div', '', test.name);
  if (test.detail) {
    text.append(make('details', '', make('summary', 'dim', test.message || 'details'), make('pre', '', test.detail)));
  } else {
    text.append(make('div', 'dim', test.message));
  }
  return [tag(test.outcome), text, secondsCell(test.seconds)];
}

document.title = `${data.title}: ${data.verdict}`;
const header = showHeader(data.title);
if (data.fix) {
  header.append(make('p', '', make('b', '', 'Fix: '), data.fix));
}
for (const fact of data.facts) {
  header.append(make('p', 'dim', fact));
}

const timedTests = tests.filter(test => test.seconds);
const slowestTests = timedTests.sort((a, b) => b.seconds - a.seconds).slice(0, MAX_SLOW_TESTS);

addSection('Causes', data.causes, causeList);
addSection('Findings', data.findings, findings => [table(['Severity', 'Finding'], findings.map(findingRow))]);
addSection('Left out or set aside', data.rules, rows => [table(['Matched', 'Rule', 'Reason'], rows)]);
addSection('Slowest tests', slowestTests, slowest => [table(['Test', 'Time'], slowest.map(slowTestRow))]);
addSection('Requirements', data.packages, rows => [table(['Package', 'Version', 'Module'], rows)]);
addSection('Variables', data.variables, rows => [table(['Name', 'Value'], rows)]);

showSearchableList({
  title: 'All tests',
  counts: data.counts,
  columns: ['Outcome', 'Test', 'Time'],
  items: tests,
  statusOf: test => test.outcome,
  textOf: test => `${test.name}\n${test.message}`,
  rowOf: testRow,
});
