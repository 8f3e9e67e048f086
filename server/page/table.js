// The rows of a snapshot.

import { byId, grouped, html } from "./dom.js";

/** @typedef {import("./api.js").Snapshot} Snapshot */
/** @typedef {{ name: string, column: number }} Cell A row is known by its keys, as its position may change. */

export const PAGE_ROWS = 100;

/** @type {(snapshot: Snapshot, row: number) => string} */
export const rowName = ({ page }, row) => page.texts[row].filter((_, column) => !page.estimated[column]).join(", ");

/** @type {(snapshot: Snapshot, cell: Cell) => number} */
export const rowOf = (snapshot, { name }) => snapshot.rows.findIndex((_, row) => rowName(snapshot, row) === name);

/**
 * Draws the table. Each estimate is a button, whose id names its row and column.
 * @param {Snapshot} snapshot
 * @param {Cell | null} chosen
 */
export function drawTable(snapshot, chosen) {
  const { columns, page, undecided } = snapshot;
  const twin = snapshot.state === "exact" ? undefined : snapshot.twin;
  const chosenRow = chosen ? rowOf(snapshot, chosen) : -1;
  const focused = document.activeElement?.id ?? "";
  /** @type {(column: number) => string} */
  const alignment = (column) => (page.numeric[column] ? "numeric" : "");
  const head = columns.flatMap((name, column) => [
    html("th", { class: alignment(column), scope: "col", title: `${name}: ${page.types[column]}` }, [name]),
    ...(twin && page.estimated[column] ? [html("th", { class: "numeric quiet", scope: "col" }, ["true error"])] : []),
  ]);
  /** @type {(text: string, row: number, column: number) => HTMLElement[]} */
  const cellsOf = (text, row, column) => {
    if (!page.estimated[column] || !page.numeric[column]) {
      return [html("td", { class: `${alignment(column)} ${snapshot.rows[row][column] === null ? "quiet" : ""}`, title: text.slice(0, 2000) }, [text.slice(0, 200)]), ...(twin && page.estimated[column] ? [html("td")] : [])];
    }
    const isChosen = row === chosenRow && column === chosen?.column;
    const button = html("button", { type: "button", id: `cell-${row}-${column}`, "aria-pressed": String(isChosen) }, [text]);
    const error = twin?.errors[row][column];
    const held = twin?.held[row][column];
    const verdict = typeof held === "boolean" ? (held ? "held" : "missed") : "";
    const share = error?.toLocaleString("en-US", { style: "percent", maximumSignificantDigits: 2, signDisplay: "exceptZero" }) ?? (twin ? "not in the answer" : "");
    return [html("td", { class: "numeric" }, [button]), ...(twin ? [html("td", { class: `numeric ${verdict}` }, [`${share} ${verdict}`])] : [])];
  };
  const body = page.texts.map((texts, row) => {
    const mark = undecided.includes(row) ? "undecided" : "";
    return html("tr", { class: mark }, [...texts.flatMap((text, column) => cellsOf(text, row, column)), ...(undecided.length ? [html("td", {}, [mark])] : [])]);
  });
  byId("result").replaceChildren(html("thead", {}, [html("tr", {}, [...head, ...(undecided.length ? [html("th")] : [])])]), html("tbody", {}, body));
  if (focused.startsWith("cell-")) document.getElementById(focused)?.focus();

  const isPaged = page.row_count > body.length;
  const range = isPaged ? `${grouped(page.offset + 1)}–${grouped(page.offset + body.length)} of ` : "";
  byId("row-range").textContent = `${range}${grouped(page.row_count)} row${page.row_count === 1 ? "" : "s"}`;
  byId("earlier").hidden = byId("later").hidden = !isPaged;
  byId("earlier").disabled = page.offset === 0;
  byId("later").disabled = snapshot.state === "running" || page.offset + body.length >= page.row_count;
}
