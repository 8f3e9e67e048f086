// The server's API.

/**
 * @typedef {[number | null, number | null] | null} Bounds
 * @typedef {{ offset?: number, limit?: number, step?: number }} PageRows
 * @typedef {{ level: number, weight: number, lucky: number, estimates: (number | null)[][], bounds: Bounds[][] }} Step
 * @typedef {object} Snapshot
 * @property {number} statement
 * @property {"running" | "stopped" | "exact"} state
 * @property {"online" | "exact"} engine
 * @property {number} elapsed_ms
 * @property {number} progress
 * @property {number} level
 * @property {number} levels
 * @property {number} lucky
 * @property {Step[]} [steps]
 * @property {string[]} columns
 * @property {unknown[][]} rows
 * @property {Bounds[][] | null} bounds
 * @property {number[]} undecided
 * @property {{ elapsed_ms: number, errors: (number | null)[][], held: (boolean | null)[][] }} [twin]
 * @property {{ offset: number, row_count: number, types: string[], numeric: boolean[], estimated: boolean[],
 *   texts: string[][], truths: (number | null)[][], summary: string[] }} page
 *
 * @typedef {object} Catalog
 * @property {string} directory
 * @property {{ name: string, rows: number, columns: { name: string, type: string }[] }[]} tables
 * @property {string[]} views
 * @property {number | null} tpch_scale
 * @property {{ group: string, title: string, sql: string }[]} examples
 * @property {string[]} keywords
 */

const token = new URLSearchParams(location.search).get("token") ?? "";

/** A failure that the server has named, perhaps with its location in the SQL. */
export class Failure extends Error {
  /** @param {{ error: string, line?: number | null, column?: number | null }} report */
  constructor({ error, line, column }) {
    super(error);
    this.location = line && column ? { line, column } : null;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
export async function ask(method, path, body, signal) {
  const response = await fetch(`api/${path}`, { method, signal, body: JSON.stringify(body), headers: { Authorization: `Bearer ${token}` } });
  if (!response.ok) {
    throw new Failure(await response.json().catch(() => ({ error: response.statusText })));
  }
  return response;
}

/** @param {string} id */
export const csvAddress = (id) => `api/query/${id}/csv?token=${encodeURIComponent(token)}`;

/** @type {(id: string, rows: PageRows) => Promise<Snapshot>} */
export const page = async (id, rows) => (await ask("POST", `query/${id}/rows`, rows)).json();

/** @param {string} id */
export const forget = (id) => void ask("DELETE", `query/${id}`).catch(() => {});

/**
 * Starts a script, and gives its id and its snapshots. Aborting the signal ends it.
 * @param {{ sql: string, options?: object, rows?: PageRows, read_only?: boolean }} request
 * @param {AbortSignal} signal
 */
export async function start(request, signal) {
  const response = await ask("POST", "query", request, signal);
  return { id: response.headers.get("dbo-query") ?? "", snapshots: snapshotsOf(response) };
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<Snapshot>}
 */
async function* snapshotsOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines.map((text) => JSON.parse(text))) {
      if (line.error) throw new Failure(line);
      yield line;
    }
  }
}

/**
 * Runs a query that the page makes for itself, and gives its last snapshot. The server refuses it if it would write.
 * @param {string} sql
 * @param {object} options
 * @param {number} limit
 * @param {AbortSignal} signal
 */
export async function finish(sql, options, limit, signal) {
  const { id, snapshots } = await start({ sql, options, rows: { limit }, read_only: true }, signal);
  let last;
  for await (const snapshot of snapshots) last = snapshot;
  forget(id);
  return last;
}
