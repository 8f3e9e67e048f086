// One cell's estimate over time, and what each level of a join makes of it.

import { byId, duration, grouped, html, svg } from "./dom.js";
import { axis, plot, position } from "./plot.js";
import { rowOf } from "./table.js";

/** @typedef {import("./api.js").Snapshot} Snapshot */
/** @typedef {import("./table.js").Cell} Cell */

/**
 * Draws the snapshots up to `moment`. The axes fit the whole `history`, so that they keep still in a replay.
 * @param {Snapshot[]} history
 * @param {number} moment
 * @param {Cell} cell
 */
export function drawConvergence(history, moment, cell) {
  const points = history.flatMap((snapshot, index) => {
    const row = rowOf(snapshot, cell);
    const value = row < 0 ? NaN : position(snapshot.rows[row][cell.column]);
    if (Number.isNaN(value)) return [];
    const bounds = snapshot.state === "exact" ? [value, value] : snapshot.bounds?.[row][cell.column];
    return [{ index, time: snapshot.elapsed_ms, value, bounds, truth: snapshot.page.truths[row][cell.column] }];
  });
  // The first bounds are so wide that they would flatten all the rest.
  const bounded = points.filter(({ bounds }) => bounds);
  const settled = (bounded.length ? bounded : points).slice(Math.floor(bounded.length / 6));
  const truth = points.at(-1)?.truth ?? NaN;
  const up = axis([truth, ...settled.flatMap(({ value, bounds }) => [value, bounds?.[0] ?? value, bounds?.[1] ?? value])]);
  const across = { ...axis([0, ...points.map(({ time }) => time)]), label: (/** @type {number} */ time) => (time ? duration(time).replace(".0 ", " ") : "0") };
  const title = history[moment].columns[cell.column] + (cell.name ? ` of ${cell.name}` : "");
  byId("convergence-title").textContent = title;

  const { x, y, marks, path, legend } = plot(byId("convergence"), `${title} over time`, across, up, 220);
  const [shown, band] = [points, bounded].map((list) => list.filter(({ index }) => index <= moment));
  const edge = [...band.map(({ time, bounds }) => [time, bounds?.[0] ?? up.low]), ...band.map(({ time, bounds }) => [time, bounds?.[1] ?? up.high]).reverse()];
  marks.append(svg("path", { class: "band", d: path(edge) }), svg("path", { class: "line", d: path(shown.map(({ time, value }) => [time, value])) }));
  band.slice(-1).forEach(({ time, bounds }) => marks.append(svg("path", { class: "line", d: path([[time, bounds?.[0] ?? up.low], [time, bounds?.[1] ?? up.high]]) })));
  shown.slice(-1).forEach(({ time, value }) => marks.append(svg("circle", { class: "dot", cx: x(time), cy: y(value), r: 3 })));
  /** @type {[string, string][]} */
  const entries = [["— estimate, within its bounds", "dot"]];
  if (Number.isFinite(truth)) {
    marks.append(svg("path", { class: "truth", d: path([[across.low, truth], [across.high, truth]]) }));
    entries.push(["- - true value", "dot series-2"]);
  }
  legend(entries);
}

/**
 * @param {Snapshot} snapshot
 * @param {Cell | null} cell
 */
export function drawLevels(snapshot, cell) {
  const row = cell ? rowOf(snapshot, cell) : -1;
  const digits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });
  /** @type {(tag: string, texts: string[], kind?: string) => HTMLElement} */
  const line = (tag, texts, kind = "") => html("tr", { class: kind }, texts.map((text) => html(tag, { class: "numeric" }, [text])));
  const lines = (snapshot.steps ?? []).map(({ level, weight, lucky, estimates, bounds }) => {
    const [estimate, ends] = cell ? [estimates[row]?.[cell.column], bounds[row]?.[cell.column]] : [];
    const texts = [estimate, ends?.[0], ends?.[1]].map((value) => (typeof value === "number" ? digits.format(value) : "–"));
    return line("td", [`N${level}`, ...texts, grouped(lucky), `${(100 * weight).toFixed(0)}%`], level === snapshot.level ? "running" : "");
  });
  byId("levels").replaceChildren(...(lines.length ? [html("table", {}, [line("th", ["Level", "Estimate", "Low", "High", "Lucky tuples", "Weight"]), ...lines])] : []));
  byId("level").textContent = snapshot.state === "exact" || !cell ? "" : `level ${snapshot.level} of ${snapshot.levels}, ${grouped(snapshot.lucky)} tuples behind the estimate`;
  let level = 1;
  for (const step of byId("plan").children) {
    level = Number(/^Level (\d+)/.exec(step.textContent ?? "")?.[1] ?? level);
    step.classList.toggle("running", snapshot.state !== "exact" && snapshot.levels > 1 && level === snapshot.level && step !== byId("plan").firstChild);
  }
}
