// The controls, and the running of a query from the click on Run to its last drawing.

import { Failure, ask, finish, forget, page, start } from "./api.js";
import { showCatalog } from "./catalog.js";
import { MAX_BARS } from "./charts.js";
import { byId, grouped, html } from "./dom.js";
import * as editor from "./editor.js";
import { Results } from "./results.js";
import { MAX_POINTS, findSkyline } from "./skyline.js";
import { PAGE_ROWS, rowName } from "./table.js";

const TICK_MS = 100;
const FRAME_MS = 60;
const REPLAY_MS = 5000;
/** The slider reaches at least this power of ten. */
const WINDOW_POWER = 5;

let results = new Results(false);
let connection = new AbortController();
/** The last statement that was run: its offset, its text, and the SET statements before it. */
let statement = { offset: 0, sql: "", settings: "" };
/** The timer that holds the next drawing back, or 0. */
let resting = 0;
/** Whether a drawing was held back. */
let isStale = false;
/** The timer that steps through a replay. */
let replayer = 0;
/** Whether the plan of the statement has been asked for. */
let hasPlan = false;

/** Draws at once, but then not again for a frame, as drawing takes the processor from the query. */
function redraw() {
  isStale = resting !== 0;
  if (isStale) return;
  results.draw();
  resting = setTimeout(() => {
    resting = 0;
    if (isStale) redraw();
  }, FRAME_MS);
}

/** @param {unknown} error */
function report(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  byId("failure").hidden = false;
  byId("failure").textContent = error instanceof Failure ? error.message : `The server does not answer (${error}).`;
  if (error instanceof Failure) editor.pointAt(error.location);
}

/** @param {boolean} isReadOnly True for a statement that the page has rewritten, which must not write. */
async function run(isReadOnly) {
  connection.abort();
  clearInterval(replayer);
  if (results.id) forget(results.id);
  const sql = editor.text();
  // A later run replaces both globals, while this one may still be waiting.
  const current = (results = new Results(byId("twin").checked));
  const { signal } = (connection = new AbortController());
  const options = { error: byId("error").value, confidence: byId("confidence").value, twin: current.wantsTwin };
  const request = start({ sql, options, rows: { limit: PAGE_ROWS }, read_only: isReadOnly }, signal);

  const all = editor.statements(sql).map(({ words, offset }) => ({ words, offset, sql: sql.slice(offset, offset + words.length) }));
  const { words = "", offset = 0, sql: last = "" } = all.at(-1) ?? {};
  const settings = all.filter((earlier) => /^\s*(re)?set\b/i.test(earlier.words)).map((earlier) => `${earlier.sql}\n;`).join("");
  const isQuery = /^[\s(]*(select|with|from)\b/i.test(words);
  statement = { offset, sql: last, settings };
  hasPlan = false;
  current.skyline = isQuery ? findSkyline(last, words) : null;
  byId("failure").hidden = true;
  byId("plan").replaceChildren();
  editor.pointAt(null);
  showWindow();
  let ticks = 0;
  const ticker = setInterval(async () => {
    if (current !== results) return;
    byId("views").hidden = !current.history.length;
    current.drawStatus();
    if (current.id && ++ticks % 3 === 0) current.status = await ask("GET", `query/${current.id}`).then((response) => response.json(), () => current.status);
  }, TICK_MS);
  try {
    const { id, snapshots } = await request;
    current.id = id;
    byId("stop").disabled = false;
    for await (const snapshot of snapshots) {
      current.add(snapshot);
      if (snapshot.levels > 1 || snapshot.steps) byId("plan-view").toggleAttribute("open", true);
      // The plan is that of the last statement, whose tables an earlier one may have yet to make.
      const isPlanDue = snapshot.statement === all.length || byId("plan-view").hasAttribute("open");
      if (isPlanDue && current.history.length) showPlan();
      redraw();
    }
  } catch (error) {
    if (!signal.aborted) report(error);
    // An estimate that a failure has ended must not stay as if it were still running.
    if (current.history.at(-1)?.state === "running") current.history = [];
  }
  clearInterval(ticker);
  current.ended = performance.now();
  if (signal.aborted) return;
  byId("stop").disabled = true;
  // After Stop or an error, the rows may be those of an earlier statement, to which the clause does not belong.
  if (current.history.at(-1)?.statement !== all.length) current.skyline = null;
  showWindow();
  redraw();
  if (current.notes.length) showCatalog().catch(report);
  await fetchChartRows(current, /\bassuming\b/i.test(words), signal).catch(report);
  redraw();
}

/**
 * Fetches the rows for the chart of a skyline or of an ordered result, which needs more than a page.
 * @param {Results} current
 * @param {boolean} isOrdered
 * @param {AbortSignal} signal
 */
async function fetchChartRows(current, isOrdered, signal) {
  const rows = current.history.at(-1)?.page.row_count ?? 0;
  if (rows === 0 || !(current.skyline || (isOrdered && rows > (current.cell() ? MAX_BARS : 1)))) return;
  const hasLists = current.history.at(-1)?.rows[0].some(Array.isArray);
  const step = hasLists ? 1 : Math.ceil(rows / MAX_POINTS);
  current.overview = { snapshot: await page(current.id, { limit: hasLists ? PAGE_ROWS : MAX_POINTS, step }), step };
  // The skyline can be drawn even if the rows around it cannot be fetched.
  if (current.skyline) current.others = await finish(current.skyline.others, {}, MAX_POINTS, signal).catch(() => undefined);
}

/** Fetches the plan once for each run. EXPLAIN runs nothing, so this need not wait until the plan is looked at. */
async function showPlan() {
  if (hasPlan || !statement.sql) return;
  hasPlan = true;
  const { signal } = connection;
  const plan = await finish(`${statement.settings}EXPLAIN ${statement.sql}`, {}, 1000, signal).catch(() => undefined);
  if (signal.aborted) return;
  byId("plan").replaceChildren(...(plan?.rows ?? [["This statement has no plan."]]).map(([line]) => html("div", {}, [String(line)])));
  redraw();
}

function stop() {
  if (results.id && results.ended === null) ask("POST", `query/${results.id}/stop`).catch(() => {});
}

/** @param {number} pages */
async function turn(pages) {
  const current = results;
  const offset = Math.max(0, (current.page?.page.offset ?? 0) + pages * PAGE_ROWS);
  current.page = offset ? await page(current.id, { offset, limit: PAGE_ROWS }) : null;
  current.moment = null;
  redraw();
}

/** @param {number} moment */
function showMoment(moment) {
  results.page = null;
  results.moment = moment < results.history.length - 1 ? moment : null;
  if (results.moment === null) clearInterval(replayer);
  redraw();
}

function showWindow() {
  const window = results.skyline?.window;
  byId("window-label").hidden = !window;
  if (!window) return;
  const power = Math.log10(window.rows);
  Object.assign(byId("window"), { max: Math.max(WINDOW_POWER, Number(byId("window").max), Math.ceil(power)) });
  if (document.activeElement !== byId("window")) byId("window").value = String(power);
  byId("window-rows").textContent = `${grouped(window.rows)} rows`;
}

byId("window").onchange = () => {
  const window = results.skyline?.window;
  const text = editor.text();
  if (!window || !text.startsWith(statement.sql, statement.offset)) return;
  const rows = Math.max(window.least, Math.round(Number((10 ** Number(byId("window").value)).toPrecision(2))));
  // Only the last statement is run again, as an earlier one may have changed data.
  editor.setText(`${statement.settings}${statement.sql.slice(0, window.span[0])}${rows}${statement.sql.slice(window.span[1])}`);
  run(true);
};
// The second click of a double click, like a key that is held, would run an INSERT again.
byId("run").onclick = ({ detail }) => detail < 2 && run(false);
byId("stop").onclick = stop;
byId("earlier").onclick = () => turn(-1).catch(report);
byId("later").onclick = () => turn(1).catch(report);
byId("plan-view").ontoggle = showPlan;
byId("moment").oninput = () => {
  clearInterval(replayer);
  showMoment(Number(byId("moment").value));
};
byId("replay").onclick = () => {
  clearInterval(replayer);
  replayer = setInterval(() => showMoment((results.moment ?? Infinity) + 1), Math.min(400, REPLAY_MS / results.history.length));
  showMoment(0);
};
byId("result").onclick = ({ target }) => {
  const found = /^cell-(\d+)-(\d+)$/.exec(target instanceof Element ? target.id : "");
  const shown = results.shown();
  if (found && shown) results.chosen = { name: rowName(shown, Number(found[1])), column: Number(found[2]) };
  redraw();
};
document.onkeydown = (event) => {
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) run(false);
  }
  if (event.key === "Enter" && event.repeat && event.target === byId("run")) event.preventDefault();
};

/** @param {string | null} chosen The theme that the user chose, or null for the system's. */
function setTheme(chosen) {
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (chosen) localStorage.setItem("theme", (document.documentElement.dataset.theme = chosen));
  byId("theme").textContent = isDark ? "Light" : "Dark";
  byId("theme").onclick = () => setTheme(isDark ? "light" : "dark");
}

addEventListener("resize", () => results.id && redraw());
addEventListener("pagehide", () => connection.abort());
setTheme(localStorage.getItem("theme"));
showCatalog().catch(report);
