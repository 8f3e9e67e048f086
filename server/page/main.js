// The controls, and the way of a query from Run to its last picture.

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
let [resting, isStale, replayer, hasPlan] = [0, false, 0, false];

/** At once, but then not again for a while, as drawing takes the processor from the query. */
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
  if (error instanceof Failure) editor.pointAt(error.place);
}

/** @param {boolean} isReadOnly For a statement that the page has rewritten. */
async function run(isReadOnly) {
  connection.abort();
  clearInterval(replayer);
  if (results.id) forget(results.id);
  const [sql, own, { signal }] = [editor.text(), (results = new Results(byId("twin").checked)), (connection = new AbortController())];
  const options = { error: byId("error").value, confidence: byId("confidence").value, twin: own.wantsTwin };
  const request = start({ sql, options, rows: { limit: PAGE_ROWS }, read_only: isReadOnly }, signal);

  const all = editor.statements(sql).map(({ words, offset }) => ({ words, offset, sql: sql.slice(offset, offset + words.length) }));
  const { words = "", offset = 0, sql: last = "" } = all.at(-1) ?? {};
  const settings = all.filter((earlier) => /^\s*(re)?set\b/i.test(earlier.words)).map((earlier) => `${earlier.sql}\n;`).join("");
  const isQuery = /^[\s(]*(select|with|from)\b/i.test(words);
  [statement, hasPlan, own.skyline] = [{ offset, sql: last, settings }, false, isQuery ? findSkyline(last, words) : null];
  byId("failure").hidden = true;
  byId("plan").replaceChildren();
  editor.pointAt(null);
  showWindow();
  let ticks = 0;
  const ticker = setInterval(async () => {
    if (own !== results) return;
    byId("views").hidden = !own.history.length;
    own.drawStatus();
    if (own.id && ++ticks % 3 === 0) own.status = await ask("GET", `query/${own.id}`).then((response) => response.json(), () => own.status);
  }, TICK_MS);
  try {
    const { id, snapshots } = await request;
    own.id = id;
    byId("stop").disabled = false;
    for await (const snapshot of snapshots) {
      own.add(snapshot);
      if (snapshot.levels > 1 || snapshot.steps) byId("plan-view").toggleAttribute("open", true);
      if (own.history.length === 1 && !snapshot.twin) showPlan();
      redraw();
    }
  } catch (error) {
    if (!signal.aborted) report(error);
    // An estimate that a failure has ended must not stay as if it were still running.
    if (own.history.at(-1)?.state === "running") own.history = [];
  }
  clearInterval(ticker);
  own.ended = performance.now();
  if (signal.aborted) return;
  byId("stop").disabled = true;
  // After Stop or an error, the rows may be those of an earlier statement, to which the clause does not belong.
  if (own.history.at(-1)?.statement !== all.length) own.skyline = null;
  showWindow();
  redraw();
  if (own.notes.length) showCatalog().catch(report);
  await fetchChartRows(own, /\bassuming\b/i.test(words), signal).catch(report);
  redraw();
}

/**
 * @param {Results} own
 * @param {boolean} isOrdered
 * @param {AbortSignal} signal
 */
async function fetchChartRows(own, isOrdered, signal) {
  const rows = own.history.at(-1)?.page.row_count ?? 0;
  if (rows === 0 || !(own.skyline || (isOrdered && rows > (own.cell() ? MAX_BARS : 1)))) return;
  const hasLists = own.history.at(-1)?.rows[0].some(Array.isArray);
  const step = hasLists ? 1 : Math.ceil(rows / MAX_POINTS);
  own.overview = { snapshot: await page(own.id, { limit: hasLists ? PAGE_ROWS : MAX_POINTS, step }), step };
  // The picture is still right without them.
  if (own.skyline) own.others = await finish(own.skyline.others, {}, MAX_POINTS, signal).catch(() => undefined);
}

/** Only while it can be seen, as EXPLAIN runs any subqueries that come first. */
async function showPlan() {
  if (hasPlan || !byId("plan-view").hasAttribute("open") || !statement.sql) return;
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
  const own = results;
  const offset = Math.max(0, (own.page?.page.offset ?? 0) + pages * PAGE_ROWS);
  [own.page, own.moment] = [offset ? await page(own.id, { offset, limit: PAGE_ROWS }) : null, null];
  redraw();
}

/** @param {number} moment */
function showMoment(moment) {
  [results.page, results.moment] = [null, moment < results.history.length - 1 ? moment : null];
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
  const [window, text] = [results.skyline?.window, editor.text()];
  if (!window || !text.startsWith(statement.sql, statement.offset)) return;
  const rows = Math.max(window.least, Math.round(Number((10 ** Number(byId("window").value)).toPrecision(2))));
  // Only the last statement is run again, as an earlier one may have changed data.
  editor.setText(`${statement.settings}${statement.sql.slice(0, window.place[0])}${rows}${statement.sql.slice(window.place[1])}`);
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
  const [found, shown] = [/^cell-(\d+)-(\d+)$/.exec(target instanceof Element ? target.id : ""), results.shown()];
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

/** @param {string | null} chosen Without one, that of the system. */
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
