// Scales and axes, which all charts share.

import { svg } from "./dom.js";

/** @typedef {{ low: number, high: number, ticks: number[], label: (value: number) => string }} Axis */

const MARGIN = { top: 20, right: 22, bottom: 22 };
export const CHARACTER_WIDTH = 6.8;

/**
 * Makes an axis that holds all the finite values, with round ticks.
 * @param {number[]} values
 * @returns {Axis}
 */
export function axis(values) {
  const finite = values.filter(Number.isFinite);
  let [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 1];
  const room = (high - low) * 0.04 || Math.abs(high) * 0.01 || 1;
  [low, high] = [low === 0 && high > 0 ? 0 : low - room, high + room];
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * ([1, 2, 5].find((factor) => (high - low) / (power * factor) <= 6) ?? 10);
  const ticks = Array.from({ length: 7 }, (_, tick) => (Math.ceil(low / step) + tick) * step + 0).filter((tick) => tick <= high);
  const size = Math.max(-low, high);
  const digits = Math.min(15, Math.max(1, Math.floor(Math.log10(size)) - Math.floor(Math.log10(step)) + 1)) || 1;
  const notation = size >= 1e15 || size < 1e-4 ? "scientific" : size >= 1e5 ? "compact" : "standard";
  return { low, high, ticks, label: new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits: digits }).format };
}

/**
 * Puts an empty chart with these axes in the container. Marks are clipped to its inner area.
 * @param {HTMLElement} container
 * @param {string} description
 * @param {Axis} across
 * @param {Axis} up
 * @param {number} height
 */
export function plot(container, description, across, up, height) {
  const left = 12 + CHARACTER_WIDTH * Math.max(...up.ticks.map((tick) => up.label(tick).length), 1);
  const width = container.clientWidth;
  const inner = { width: Math.max(1, width - left - MARGIN.right), height: height - MARGIN.top - MARGIN.bottom };
  /** @type {(value: number) => number} */
  const x = (value) => ((value - across.low) / (across.high - across.low)) * inner.width;
  /** @type {(value: number) => number} */
  const y = (value) => ((up.high - value) / (up.high - up.low)) * inner.height;
  const marks = svg("svg", inner);
  const frame = svg("g", { transform: `translate(${left} ${MARGIN.top})` }, [
    ...across.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)} 0V${inner.height}` }),
      svg("text", { x: x(tick), y: inner.height + 15, "text-anchor": "middle" }, [across.label(tick)]),
    ]),
    ...up.ticks.map((tick) => svg("text", { x: -7, y: y(tick) + 4, "text-anchor": "end" }, [up.label(tick)])),
    marks,
  ]);
  container.replaceChildren(svg("svg", { class: "plot", height, role: "img", "aria-label": description }, [frame]));
  return {
    x,
    y,
    marks,
    /** @type {(points: number[][]) => string} */
    path: (points) => points.filter((point) => point.every(Number.isFinite)).map(([a, b], index) => `${index ? "L" : "M"}${x(a)} ${y(b)}`).join(""),
    /** @type {(entries: [string, string][]) => void} Each entry is a text and a CSS class. */
    legend: (entries) => frame.append(svg("text", { y: -8 }, entries.map(([text, kind], index) => svg("tspan", { class: kind, dx: index ? 16 : 0 }, [text])))),
  };
}

/**
 * Gives the position of a value on an axis: a number as it is, a date or a time in milliseconds, and otherwise NaN.
 * @param {unknown} value
 */
export function position(value) {
  if (typeof value !== "string") return typeof value === "number" ? value : NaN;
  // A time without a zone is drawn as it is written.
  return /^\d{4}-\d\d-\d\d/.test(value) ? Date.parse(/T[\d:.]+$/.test(value) ? `${value}Z` : value) : NaN;
}

/**
 * The axis for the values of a column.
 * @param {unknown[]} values
 * @returns {Axis}
 */
export function columnAxis(values) {
  const numeric = axis(values.map(position));
  if (!values.some((value) => typeof value === "string" && !Number.isNaN(position(value)))) return numeric;
  const [start, end] = numeric.high - numeric.low > 5 * 86_400_000 ? [0, 10] : [11, 19];
  return { ...numeric, label: (time) => new Date(time).toISOString().slice(start, end) };
}
