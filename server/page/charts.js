// Bars with whiskers for groups, and lines for ordered results.

import { byId, svg } from "./dom.js";
import { axis, columnAxis, plot, position } from "./plot.js";
import { rowName } from "./table.js";

/** @typedef {import("./api.js").Snapshot} Snapshot */

export const MAX_BARS = 30;
const MAX_NAME_LENGTH = 22;
const MAX_LINES = 4;

/**
 * @param {Snapshot} snapshot
 * @param {import("./table.js").Cell} chosen
 */
export function drawBars(snapshot, { name, column }) {
  const bars = snapshot.rows.slice(0, MAX_BARS).map((cells, row) => ({
    name: rowName(snapshot, row),
    value: position(cells[column]),
    bounds: snapshot.bounds?.[row][column],
    truth: snapshot.page.truths[row][column],
    row,
  }));
  const names = {
    low: 0.5 - bars.length,
    high: 0.5,
    ticks: bars.map(({ row }) => -row),
    /** @type {(tick: number) => string} */
    label: (tick) => (bars[-tick].name.length > MAX_NAME_LENGTH ? `${bars[-tick].name.slice(0, MAX_NAME_LENGTH - 1)}…` : bars[-tick].name),
  };
  const sizes = axis([0, ...bars.flatMap(({ value, bounds, truth }) => [value, bounds?.[0] ?? 0, bounds?.[1] ?? 0, truth ?? 0])]);
  const title = snapshot.columns[column] + (snapshot.page.row_count > bars.length ? `, for ${bars.length} of the rows` : "");
  const pitch = bars.length > 12 ? 15 : 24;
  const hasTruths = bars.some(({ truth }) => truth !== null);
  const { x, y, marks, legend } = plot(byId("chart"), title, sizes, names, 42 + pitch * bars.length);
  for (const bar of bars.filter(({ value }) => Number.isFinite(value))) {
    const middle = y(-bar.row);
    const half = pitch * 0.36;
    const kind = `bar ${bar.name === name ? "chosen" : ""} ${snapshot.undecided.includes(bar.row) ? "undecided" : ""}`;
    const tip = svg("title", {}, [`${bar.name}: ${snapshot.page.texts[bar.row][column]}`]);
    marks.append(svg("path", { class: kind, d: `M${x(0)} ${middle - half}H${x(bar.value)}v${2 * half}H${x(0)}z` }, [tip]));
    if (bar.bounds) {
      // An open side runs off the chart.
      const [low, high] = [x(bar.bounds[0] ?? sizes.low) - (bar.bounds[0] === null ? 9 : 0), x(bar.bounds[1] ?? sizes.high) + (bar.bounds[1] === null ? 9 : 0)];
      marks.append(svg("path", { class: "whisker", d: `M${low} ${middle - 4}v8m0 -4H${high}m0 -4v8` }));
    }
    if (bar.truth !== null) marks.append(svg("circle", { class: "dot series-2", cx: x(bar.truth), cy: middle, r: 3 }));
  }
  legend([...(snapshot.bounds ? [/** @type {[string, string]} */ (["├─┤ bounds", ""])] : []), ...(hasTruths ? [/** @type {[string, string]} */ (["● true value", "dot series-2"])] : [])]);
  return title;
}

/**
 * Draws an ordered result as lines. The horizontal axis is the first column if that ascends, and otherwise the row's
 * number. A vector field is drawn as one line for each row. Gives the title, or nothing if there are no numbers.
 * @param {Snapshot} snapshot
 * @param {number} step The snapshot holds one in so many rows of the result.
 */
export function drawLines(snapshot, step) {
  const { rows, columns, page } = snapshot;
  const firsts = rows.map((cells) => position(cells[0]));
  const isAlongFirst = columns.length > 1 && firsts.every((value, row) => value >= firsts[Math.max(row - 1, 0)]);
  const field = rows[0].findLastIndex((cell) => Array.isArray(cell) && cell.some((element) => typeof element === "number"));
  /** @type {(column: number) => boolean} */
  const isNumber = (column) => page.numeric[column] && (column > 0 || !isAlongFirst);
  // Beside measures, an integer is most likely a key or a count, whose scale is another.
  const isMeasure = columns.map((_, column) => isNumber(column) && !page.types[column].includes("INT"));
  /** @type {(column: number) => boolean} */
  const isDrawn = (column) => (isMeasure.includes(true) ? isMeasure[column] : isNumber(column));
  const series = field >= 0
    ? rows.map((cells, row) => ({
      name: page.texts[row][0].slice(0, MAX_NAME_LENGTH),
      points: (Array.isArray(cells[field]) ? cells[field] : []).slice(0, 10_000).map((value, index) => [index + 1, position(value)]),
    }))
    : columns.flatMap((name, column) => (isDrawn(column)
      ? [{ name, points: rows.map((cells, row) => [isAlongFirst ? firsts[row] : 1 + row * step, position(cells[column])]) }]
      : []));
  const lines = series.slice(0, MAX_LINES);
  if (!lines.length) return "";
  const all = lines.flatMap(({ points }) => points);
  const isByColumn = isAlongFirst && field < 0;
  const title = field >= 0 ? `${columns[field]}, by position` : `By ${isByColumn ? columns[0] : "row"}${step > 1 ? `, one row in ${step}` : ""}`;
  const across = isByColumn ? columnAxis(rows.map((cells) => cells[0])) : axis(all.map(([x]) => x));
  const { marks, path, legend } = plot(byId("chart"), title, across, axis(all.map(([, value]) => value)), 340);
  lines.forEach(({ points }, number) => marks.append(svg("path", { class: `line series-${number} ${points.length > 500 && !number ? "dense" : ""}`, d: path(points) })));
  legend(lines.map(({ name }, number) => [`— ${name}`, `dot series-${number}`]));
  return title;
}
