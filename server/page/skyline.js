// A skyline as a scatter with its frontier, among the rows that it was taken from.

import { byId, svg } from "./dom.js";
import { columnAxis, plot, position } from "./plot.js";

/** @typedef {import("./api.js").Snapshot} Snapshot */

export const MAX_POINTS = 2000;
const CLAUSE = /(\bskyline\s+of\s+(?:distinct\s+)?)([^()]+?\b(?:min|max|diff))(\s+over\s+last\s+(?:(\d+)\s+to\s+)?(\d+)\s+rows?)?(?=\s*$|\s+(?:order|limit|error|within)\b)/di;

/**
 * Reads a SKYLINE OF clause. Gives null unless its first two dimensions are plain names, which the page can draw.
 * @param {string} sql One statement.
 * @param {string} words The statement with its comments and string literals blanked out.
 */
export function findSkyline(sql, words) {
  const found = CLAUSE.exec(words);
  const dimensions = (found?.[2].split(",") ?? []).map((part) => /^\s*((?:\w+\.)?(\w+|"[^"]+"))\s+(min|max)\s*$/i.exec(part)).filter((part) => part !== null);
  if (!found || dimensions.length < 2) return null;
  const [across, up] = dimensions.map((part) => ({ sql: part[1], name: part[2].replaceAll('"', "").toLowerCase(), isMax: /max/i.test(part[3]) }));
  // This clause gives every row of the window: DIFF compares only equal rows, and those never dominate.
  const whole = found[3] ? `SKYLINE OF ${across.sql} DIFF, ${up.sql} DIFF, ${up.sql} MIN ${found[3]}` : "";
  return {
    across,
    up,
    isFlat: found[2].split(",").length === 2,
    others: `${sql.slice(0, found.index)} ${whole} LIMIT ${MAX_POINTS}`,
    window: found.indices?.[5] && { least: Number(found[4] ?? 1), rows: Number(found[5]), span: found.indices[5] },
  };
}

/**
 * Draws the scatter. Gives its title, or nothing if the result lacks the dimensions.
 * @param {NonNullable<ReturnType<typeof findSkyline>>} clause
 * @param {Snapshot} members
 * @param {Snapshot | undefined} others
 */
export function drawSkyline({ across, up, isFlat }, members, others) {
  const [a, b] = [across, up].map(({ name }) => members.columns.findIndex((column) => column.toLowerCase() === name));
  /** @type {(cells: unknown[]) => boolean} */
  const isPlaced = (cells) => Number.isFinite(position(cells[a]) + position(cells[b]));
  if (!members.rows.some(isPlaced)) return "";
  const rest = others?.rows.filter(isPlaced) ?? [];
  const [axisAcross, axisUp] = [a, b].map((column) => columnAxis([...members.rows, ...rest].map((cells) => cells[column])));
  const title = "Frontier";
  const { x, y, marks, path, legend } = plot(byId("chart"), title, axisAcross, axisUp, 380);
  /** @type {(cells: unknown[]) => { cx: number, cy: number }} */
  const centre = (cells) => ({ cx: x(position(cells[a])), cy: y(position(cells[b])) });
  marks.append(...rest.map((cells) => svg("circle", { class: "other", r: 2, ...centre(cells) })));
  if (isFlat) {
    // The staircase through the members encloses all the rows that they dominate.
    const points = members.rows.filter(isPlaced).map((cells) => [position(cells[a]), position(cells[b])]).sort(([p], [q]) => (across.isMax ? q - p : p - q));
    const [worstAcross, worstUp] = [across.isMax ? axisAcross.low : axisAcross.high, up.isMax ? axisUp.low : axisUp.high];
    const steps = [[points[0][0], worstUp], ...points.flatMap(([p, q], index) => [[p, q], [points[index + 1]?.[0] ?? worstAcross, q]])];
    marks.append(svg("path", { class: "line", d: path(steps) }));
  }
  members.rows.forEach((cells, row) => {
    if (isPlaced(cells)) marks.append(svg("circle", { class: "dot", r: 4, ...centre(cells) }, [svg("title", {}, [members.page.texts[row].join(", ")])]));
  });
  legend([["● skyline", "dot"], [rest.length < MAX_POINTS ? "● all rows" : "● some rows", ""], [`↑ ${members.columns[b]}`, ""], [`→ ${members.columns[a]}`, ""]]);
  return title;
}
