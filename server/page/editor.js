// The SQL editor: a text area over a coloured copy of its text.

import { byId, html } from "./dom.js";

const PIECES = /(--.*|\/\*[^]*?(?:\*\/|$))|('[^']*'?)|"[^"]*"?|(\d[\d.]*)|[\p{L}\w]+|\s+|[^]/gu;
/** A longer text is not coloured, as each keystroke would then take long. */
const MAX_COLOURED_LENGTH = 50_000;

const area = byId("sql");
let keywords = new Set();

/** @param {number} [wrongOffset] */
function colour(wrongOffset = -1) {
  const pieces = area.value.length > MAX_COLOURED_LENGTH ? [area.value] : [...area.value.matchAll(PIECES)].map((found) => {
    const [text, comment, string, number] = found;
    const kind = comment ? "comment" : string ? "text" : number ? "number" : keywords.has(text.toUpperCase()) ? "keyword" : "";
    const isWrong = found.index <= wrongOffset && wrongOffset < found.index + text.length;
    return kind || isWrong ? html("span", { class: isWrong ? "wrong" : kind }, [text]) : text;
  });
  byId("mirror").replaceChildren(...pieces, "\n");
}

area.addEventListener("input", () => setText(area.value));

/** @param {string[]} words */
export function setKeywords(words) {
  keywords = new Set(words);
  colour();
}

export const text = () => area.value;

/** @param {string} sql */
export function setText(sql) {
  if (area.value !== sql) area.value = sql;
  sessionStorage.setItem("sql", sql.length > MAX_COLOURED_LENGTH ? "" : sql);
  colour();
}

/** @param {string} name */
export function insertName(name) {
  const isPlain = /^[a-z_]\w*$/i.test(name) && !keywords.has(name.toUpperCase());
  area.setRangeText(isPlain ? name : `"${name.replaceAll('"', '""')}"`, area.selectionStart ?? 0, area.selectionEnd ?? 0, "end");
  area.focus();
  setText(area.value);
}

/** @param {{ line: number, column: number } | null} location It counts lines and characters from 1. */
export function pointAt(location) {
  if (!location) return colour();
  const lines = area.value.split("\n").slice(0, location.line);
  lines.push([...(lines.pop() ?? "")].slice(0, location.column - 1).join(""));
  const offset = lines.join("\n").length;
  colour(offset);
  area.focus();
  area.setSelectionRange(offset, offset);
  document.querySelector(".wrong")?.scrollIntoView({ block: "nearest" });
}

/**
 * Splits a script into statements. Comments and string literals are blanked out, so that keywords can be searched for.
 * Each statement keeps its length, and comes with its offset.
 * @param {string} sql
 */
export function statements(sql) {
  const bare = sql.replace(PIECES, (piece, comment, string) => (comment || string ? " ".repeat(piece.length) : piece.length > 1 ? piece.replaceAll(";", " ") : piece));
  return [...bare.matchAll(/[^;]+/g)].map((found) => ({ words: found[0], offset: found.index })).filter(({ words }) => words.trim());
}

setText(sessionStorage.getItem("sql") ?? "");
