// Builds the page of a stack. It runs at the end of page.html, whose functions and `data` it uses.
const MAX_OPEN_ROWS = 10;
const MAX_OPEN_NAMES = 3;

function dim(text) {
  return make('div', 'dim', text);
}

function folded(summary, ...children) {
  return make('details', '', make('summary', '', summary), ...children);
}

function nameList(names) {
  const firstNames = names.slice(0, MAX_OPEN_NAMES).join(', ');
  const rest = names.slice(MAX_OPEN_NAMES);
  if (!rest.length) {
    return firstNames;
  }
  return folded(`${firstNames} and ${number(rest.length)} more`, dim(rest.join(', ')));
}

// Only the first rows are open, so that no section pushes the next out of sight.
function partlyFoldedTable(titles, rows) {
  const elements = [table(titles, rows.slice(0, MAX_OPEN_ROWS))];
  const rest = rows.slice(MAX_OPEN_ROWS);
  if (rest.length) {
    elements.push(folded(`${number(rest.length)} more`, table(titles, rest)));
  }
  return elements;
}

function regressionRow(regression) {
  const now = make('div', '', regression.line, dim(nameList(regression.tests)));
  return [make('b', 'name', regression.module), now, nameList(regression.differences)];
}

function changeRow([title, modules]) {
  return [make('span', 'name', title), nameList(modules)];
}

function sharedCauseRow(cause) {
  const moduleCount = make('span', 'number', number(cause.modules.length));
  return [moduleCount, make('div', '', cause.message, dim(nameList(cause.modules)))];
}

function suitesCell(suites) {
  return make('div', '', make('b', '', number(suites.length)), dim(nameList(suites)));
}

function missingPackageRow(missing) {
  const nameAndFix = make('div', '', make('b', '', missing.package), dim(missing.fix));
  return [nameAndFix, suitesCell(missing.unlocks), suitesCell(missing.also_needed_by)];
}

function packageCell(run) {
  const details = folded(run.line);
  if (run.fix) {
    details.append(make('div', '', `Fix: ${run.fix}`));
  }
  details.append(dim(run.record));
  return make('div', '', details);
}

function moduleRow(result) {
  const packageCells = result.packages.map(packageCell);
  const cell = packageCells.length > 1 ? folded(result.line, ...packageCells) : packageCells[0];
  return [tag(result.verdict), make('b', 'name', result.module), cell];
}

document.title = data.line;
showHeader('Module stack');

addSection('Missing or unreadable', data.problems, problems => problems.map(problem => make('p', '', problem)));
addSection('Regressions', data.regressions, regressions =>
  partlyFoldedTable(['Module', 'Now', 'What differs'], regressions.map(regressionRow)));
addSection('Other changes', data.other_changes, changes => [table(['Change', 'Modules'], changes.map(changeRow))]);
addSection('Shared causes', data.shared_causes, causes =>
  partlyFoldedTable(['Modules', 'Cause'], causes.map(sharedCauseRow)));
addSection('Missing packages', data.missing, packages =>
  partlyFoldedTable(['Package', 'Would unlock', 'Also needed by'], packages.map(missingPackageRow)));

showSearchableList({
  title: 'All modules',
  counts: data.counts,
  columns: ['Verdict', 'Module', 'Result'],
  items: data.modules,
  statusOf: result => result.verdict,
  textOf: result => [result.module, ...result.packages.map(run => run.line)].join('\n'),
  rowOf: moduleRow,
});
