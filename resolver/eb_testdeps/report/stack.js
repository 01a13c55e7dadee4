// Draws a stack. It runs in page.html.
const OPEN = 10;
const dim = text => make('div', 'dim', text);
const fix = text => text ? make('div', '', `Fix: ${text}`) : '';
const folded = (summary, ...children) => make('details', '', make('summary', '', summary), ...children);
const names = all => all.length > 3 ? folded(`${all.slice(0, 3).join(', ')} and ${number(all.length - 3)} more`,
  dim(all.slice(3).join(', '))) : all.join(', ');

// The first rows are open, so that no section pushes the next out of sight.
const brief = (titles, rows) => [table(titles, rows.slice(0, OPEN)),
  rows.length > OPEN ? folded(`${number(rows.length - OPEN)} more`, table(titles, rows.slice(OPEN))) : ''];

const packageCell = run => make('div', '', folded(run.line, fix(run.fix), dim(run.record)));
const moduleRow = ({module, verdict, line, packages}) => [tag(verdict), make('b', 'name', module),
  packages.length > 1 ? folded(line, ...packages.map(packageCell)) : packageCell(packages[0])];

document.title = data.line;
byId('head').className = data.verdict;
byId('head').append(make('h1', '', 'Module stack ', tag(data.verdict)), make('p', '', data.line));

section('Missing or unreadable', data.problems, rows => rows.map(problem => make('p', '', problem)));
section('Regressions', data.regressions, rows => brief(['Module', 'Now', 'What differs'], rows.map(each => [
  make('b', 'name', each.module), make('div', '', each.line, dim(names(each.tests))), names(each.differences)])));
section('Other changes', data.other_changes, rows => [table(['Change', 'Modules'],
  rows.map(([what, modules]) => [make('span', 'name', what), names(modules)]))]);
section('Shared causes', data.shared_causes, rows => brief(['Modules', 'Cause'], rows.map(each => [
  make('span', 'number', number(each.modules.length)), make('div', '', each.message, dim(names(each.modules)))])));
section('Missing packages', data.missing, rows => brief(['Package', 'Would unlock', 'Also needed by'], rows.map(each => [
  make('div', '', make('b', '', each.package), dim(each.fix)),
  make('div', '', make('b', '', number(each.unlocks.length)), dim(names(each.unlocks))),
  make('div', '', make('b', '', number(each.also_needed_by.length)), dim(names(each.also_needed_by)))])));
list({
  title: 'All modules', counts: data.counts, columns: ['Verdict', 'Module', 'Result'], items: data.modules,
  wordOf: each => each.verdict, textOf: each => [each.module, ...each.packages.map(run => run.line)].join('\n'),
  rowOf: moduleRow,
});
