// All that is known of the query on the page, and drawing it.

import { csvAddress } from "./api.js";
import { drawBars, drawLines } from "./charts.js";
import { drawConvergence, drawLevels } from "./convergence.js";
import { byId, duration, html } from "./dom.js";
import { drawSkyline } from "./skyline.js";
import { drawTable, rowName } from "./table.js";

/** @typedef {import("./api.js").Snapshot} Snapshot */

/** When the history has this many snapshots, every other one is forgotten. */
const MAX_HISTORY = 400;
/** A table with more characters in a row gets the whole width. */
const MAX_NARROW_CHARACTERS = 58;

export class Results {
  id = "";
  isWide = false;
  started = performance.now();
  /** @type {number | null} */
  ended = null;
  /** @type {{ progress: number, note: string | null }} What the server last said. */
  status = { progress: 0, note: null };
  /** @type {Snapshot[]} The snapshots of the latest statement. */
  history = [];
  /** @type {number | null} The position in the history that is replayed. */
  moment = null;
  /** @type {Snapshot | null} A later page of the last snapshot. */
  page = null;
  /** @type {import("./table.js").Cell | null} */
  chosen = null;
  /** @type {{ snapshot: Snapshot, step: number } | null} More rows than a page has, for a chart. */
  overview = null;
  /** @type {ReturnType<typeof import("./skyline.js").findSkyline>} */
  skyline = null;
  /** @type {Snapshot | undefined} The rows around a skyline. */
  others;
  /** @type {string[]} The notes of the statements that gave no rows. */
  notes = [];

  /** @param {boolean} wantsTwin */
  constructor(wantsTwin) {
    this.wantsTwin = wantsTwin;
  }

  /** @param {Snapshot} snapshot */
  add(snapshot) {
    if (!snapshot.columns.length) return void this.notes.push(...snapshot.page.summary);
    if (this.history[0]?.statement !== snapshot.statement) {
      this.history = [];
      this.chosen = null;
      this.moment = null;
    }
    if (snapshot.twin) this.history.pop();
    if (this.history.length >= MAX_HISTORY && this.moment === null) this.history = this.history.filter((_, index) => index % 2 === 0);
    this.history.push(snapshot);
  }

  /** @returns {Snapshot | undefined} */
  shown() {
    return this.moment === null ? (this.page ?? this.history.at(-1)) : this.history[this.moment];
  }

  /** The cell that the charts follow. Until the user chooses one, it is the first estimate of the latest snapshot. */
  cell() {
    const last = this.history.findLast(({ rows }) => rows.length);
    const column = last?.page.estimated.findIndex((isEstimated, index) => isEstimated && last.page.numeric[index]) ?? -1;
    return this.chosen ?? (last && column >= 0 ? { name: rowName(last, 0), column } : null);
  }

  drawStatus() {
    const shown = this.shown();
    const last = this.history.at(-1);
    const isLive = this.ended === null;
    const waited = (this.ended ?? performance.now()) - this.started;
    const isWorking = isLive && this.moment === null && (!shown || shown.state === "running");
    const state = shown?.state ?? (isLive ? "running" : "done");
    byId("status").hidden = !isLive && !shown && !this.notes.length;
    byId("progress").value = String(shown ? Math.max(shown.progress, isWorking ? this.status.progress : 0) : isLive ? this.status.progress : 1);
    byId("clock").textContent = duration(shown && !isWorking ? shown.elapsed_ms : waited);
    byId("state").textContent = this.moment !== null && state === "running" ? "replay" : state;
    byId("state").classList.toggle("exact", state === "exact" || state === "done");

    byId("twin-row").hidden = !last?.twin && !(this.wantsTwin && (isLive || last?.bounds));
    byId("twin-clock").textContent = duration(last?.twin?.elapsed_ms ?? waited);
    byId("twin-state").textContent = last?.twin ? "exact" : isLive ? "running" : "stopped";
    byId("twin-state").classList.toggle("exact", Boolean(last?.twin));
    if (isLive && !last?.twin) byId("twin-progress").removeAttribute("value");
    else byId("twin-progress").value = last?.twin ? "1" : "0";

    const lines = [...(shown?.page.summary ?? (isLive ? [this.status.note ?? "Working…"] : [])), ...this.notes];
    // The summary is replaced only if it has changed, as a screen reader would repeat it at every tick.
    if (byId("summary").textContent !== lines.join("")) byId("summary").replaceChildren(...lines.map((line) => html("p", {}, [line])));
  }

  draw() {
    const shown = this.shown();
    const cell = this.cell();
    this.drawStatus();
    // The last result stays for a moment, so that a quick query does not make the page jump.
    if (shown || this.ended !== null) byId("views").hidden = !shown;
    if (!shown) return;
    // A table that has become wide stays wide while the query runs, so that the page keeps still.
    const widths = shown.columns.map((name, column) => 2 + Math.max(name.length, shown.page.texts[0]?.[column].length ?? 0));
    this.isWide ||= widths.reduce((sum, width) => sum + width) > MAX_NARROW_CHARACTERS;
    byId("views").classList.toggle("wide", this.isWide);
    drawTable(shown, cell);
    drawLevels(shown, cell);
    if (this.history.at(-1)?.state === "running") byId("download").removeAttribute("href");
    else byId("download").setAttribute("href", csvAddress(this.id));

    const moment = this.moment ?? this.history.length - 1;
    byId("convergence-view").hidden = !cell || Boolean(this.page) || !this.history[0].bounds;
    byId("chart-view").hidden = false;
    Object.assign(byId("moment"), { max: this.history.length - 1, value: moment, disabled: this.ended === null });
    byId("replay").disabled = this.ended === null || this.history.length < 2;
    byId("chart-title").textContent = this.drawChart(shown, cell);
    byId("chart-view").hidden = !byId("chart-title").textContent;
    if (cell && !byId("convergence-view").hidden) drawConvergence(this.history, moment, cell);
  }

  /**
   * Draws the chart that suits the result. Gives its title, or nothing if no chart suits.
   * @param {Snapshot} shown
   * @param {import("./table.js").Cell | null} cell
   */
  drawChart(shown, cell) {
    const { snapshot, step } = (this.moment === null && this.overview) || { snapshot: shown, step: 1 };
    if (this.skyline) return drawSkyline(this.skyline, snapshot, this.others);
    if (this.overview) return drawLines(snapshot, step);
    return cell && shown.rows.length > 1 ? drawBars(shown, cell) : "";
  }
}
