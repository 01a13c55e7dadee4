// Draws a record. It runs in page.html.
const seconds = value => make('span', 'number', value ? `${value.toFixed(2)} s` : '');
const testRow = ([name, outcome, time, message, detail]) => [tag(outcome), make('div', '', name,
  detail ? make('details', '', make('summary', 'dim', message || 'details'), make('pre', '', detail)) : make('div', 'dim', message)),
  seconds(time)];

function cause({outcome, message, hints, tests}) {
  const detail = data.tests[tests[0]][4];
  return make('details', '', make('summary', '', `${number(tests.length)} \u00d7 `, tag(outcome), ` ${message}`),
    ...hints.map(hint => make('p', '', `Hint (a guess): ${hint}`)),
    ...tests.slice(0, 10).map(index => make('p', 'dim', data.tests[index][0])),
    tests.length > 10 ? make('p', 'dim', `and ${number(tests.length - 10)} more, under All tests`) : '',
    detail ? make('pre', '', detail) : '');
}

document.title = `${data.title}: ${data.verdict}`;
byId('head').className = data.verdict;
byId('head').append(make('h1', '', `${data.title} `, tag(data.verdict)), make('p', '', data.line),
  data.fix ? make('p', '', make('b', '', 'Fix: '), data.fix) : '', ...data.facts.map(fact => make('p', 'dim', fact)));

section('Causes', data.causes, rows => [...rows.slice(0, PAGE).map(cause),
  rows.length > PAGE ? make('p', 'dim', `and ${number(rows.length - PAGE)} more, under All tests`) : '']);
section('Findings', data.findings, rows => [table(['Severity', 'Finding'], rows.map(finding => [tag(finding.severity),
  make('div', '', finding.message, ...(finding.evidence || []).map(line => make('div', 'dim', line)),
    finding.fix ? make('div', '', `Fix: ${finding.fix}`) : '')]))]);
section('Left out or set aside', data.rules, rows => [table(['Matched', 'Rule', 'Reason'], rows)]);
section('Slowest tests', data.tests.filter(test => test[2]).sort((a, b) => b[2] - a[2]).slice(0, 10),
  rows => [table(['Test', 'Time'], rows.map(test => [test[0], seconds(test[2])]))]);
section('Requirements', data.packages, rows => [table(['Package', 'Version', 'Module'], rows)]);
section('Variables', data.variables, rows => [table(['Name', 'Value'], rows)]);

list({
  title: 'All tests', counts: data.counts, columns: ['Outcome', 'Test', 'Time'], items: data.tests,
  wordOf: test => test[1], textOf: test => `${test[0]}\n${test[3]}`, rowOf: testRow,
});
