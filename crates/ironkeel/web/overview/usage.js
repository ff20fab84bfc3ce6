// Each machine's CPU and memory, over the time in which this tab has watched it.

import { fill, h } from "../dom.js";

const [SAMPLES, WIDTH, HEIGHT] = [40, 80, 20];
const SVG = "http://www.w3.org/2000/svg";

/** @typedef {number | null} Percent Null if it is unknown. */
/** @type {Map<string, {last?: Usage, cpu: Percent[], memory: Percent[], element: HTMLElement}>} */
const charts = new Map();
let taken = 0;

/** @param {string} name */
function chartOf(name) {
  const chart = charts.get(name) ?? { cpu: [], memory: [], element: h("div", { class: "usage" }) };
  charts.set(name, chart);
  return chart;
}

/** It stays current by itself. @param {string} name */
export function usageChart(name) {
  return chartOf(name).element;
}

/** @param {Look} look @param {Machine[]} machines */
export function recordUsage(look, machines) {
  if (look.taken === taken) return;
  const isUnbroken = (look.taken ?? 0) - taken < 60;
  taken = look.taken ?? 0;
  for (const { name } of machines) {
    const [chart, now] = [chartOf(name), look.usage?.[name]];
    if (!isUnbroken) Object.assign(chart, { last: undefined, cpu: [], memory: [] });
    const { last } = chart;
    const busy =
      now && last && now.ticks > last.ticks ? 1 - (now.idleTicks - last.idleTicks) / (now.ticks - last.ticks) : null;
    chart.cpu = extended(chart.cpu, busy);
    chart.memory = extended(chart.memory, now ? 1 - now.availableBytes / now.memoryBytes : null);
    chart.last = now;
    fill(chart.element, now && [line("CPU", chart.cpu), line("Memory", chart.memory)]);
  }
}

/** @param {Percent[]} series @param {number | null} share */
function extended(series, share) {
  return [...series, share === null ? null : Math.round(100 * Math.min(Math.max(share, 0), 1))].slice(-SAMPLES);
}

/** It has a gap where a value is unknown. @param {string} name @param {Percent[]} series */
function line(name, series) {
  const x = (/** @type {number} */ index) => (WIDTH * (SAMPLES - series.length + index)) / (SAMPLES - 1);
  const moves = series.map((value, index) =>
    value === null
      ? ""
      : `${typeof series[index - 1] === "number" ? "L" : "M"}${x(index).toFixed(1)} ${HEIGHT - (HEIGHT * value) / 100}`,
  );
  const [picture, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  picture.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  picture.ariaHidden = "true";
  path.setAttribute("d", moves.join(""));
  picture.append(path);
  const latest = series.at(-1);
  return h("span", {}, picture, `${name} ${typeof latest === "number" ? `${latest}%` : "…"}`);
}
