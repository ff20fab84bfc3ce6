// What a run's events say of each machine.

import { h } from "../dom.js";
import { badge, card } from "../parts.js";

/** @type {Record<string, string>} */
const PHASES = {
  booting: "Installing its OS",
  working: "Working",
  waiting: "Waiting",
  queued: "Queued",
  ready: "Ready",
};

/**
 * @template {RunEvent["event"]} K @param {Run} from @param {K} kind
 * @returns {(RunEvent & {event: K})[]}
 */
export function all(from, kind) {
  return /** @type {(RunEvent & {event: K})[]} */ (from.events.filter((it) => it.event === kind));
}

/** @param {number} seconds */
function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

/**
 * Only a run that succeeds ends on a look at every machine, so only then is its last word on one still true.
 * @param {Run} it @param {{phase: string, text: string}} [last]
 */
function standing(it, { phase, text } = { phase: "unknown", text: "" }) {
  if (phase === "unknown") return [badge("warn", "Unknown"), ` ${text}`];
  if (it.active ? it.stopped : !all(it, "ended")[0]?.ok) {
    const isOwed = phase !== "ready" && phase !== "idle";
    return [badge("warn", "Not finished"), isOwed && ` ${text}`];
  }
  if (phase === "ready") return badge("good", "Ready");
  return phase === "idle" && !it.active ? "Nothing left to do" : text;
}

/** @param {Run} it */
export function timeline(it) {
  const states = all(it, "state");
  const [start, end] = [states[0]?.at ?? 0, all(it, "ended")[0]?.at ?? it.seconds];
  const percent = (/** @type {number} */ seconds) => `${(100 * seconds) / Math.max(end - start, 1)}%`;
  const lines = [...Map.groupBy(states, (state) => state.node)].sort(([a], [b]) => Number(!a) - Number(!b));
  const rows = lines.map(([node, own]) => {
    const turns = own.filter((state, index) => state.phase !== own[index - 1]?.phase);
    const bars = turns.map(({ phase, text, at }, index) => {
      const bar = h("span", { class: phase, title: `${clock(at - start)} ${text}` });
      Object.assign(bar.style, { left: percent(at - start), width: percent((turns[index + 1]?.at ?? end) - at) });
      return bar;
    });
    return h(
      "li",
      {},
      h("strong", {}, node ?? "cluster"),
      h("div", { class: "track", "aria-hidden": "true" }, bars),
      h("span", {}, standing(it, own.at(-1))),
    );
  });
  const legend = Object.entries(PHASES).filter(([phase]) => states.some((state) => state.phase === phase));
  return card(
    `Progress · ${clock(end - start)}`,
    h("ul", { class: "timeline" }, rows),
    h(
      "p",
      { class: "legend", "aria-hidden": "true" },
      legend.map(([phase, name]) => h("span", {}, h("i", { class: phase }), name)),
    ),
  );
}

/** @param {Run} it */
export function everyStep(it) {
  const start = all(it, "state")[0]?.at ?? 0;
  const lines = it.events.flatMap((event) => {
    const line = (/** @type {string | null} */ node, /** @type {string} */ text) =>
      `${clock(Math.max(event.at - start, 0))}  ${node ?? "cluster"}  ${text}`;
    if (event.event === "step-started") return line(event.node, event.summary);
    if (event.event === "waiting")
      return line(event.node, `waiting for ${event.subject}${event.late ? `: ${event.lastError}` : ""}`);
    return event.event === "boot" ? line(event.node, `${event.stage} ${event.detail}`) : [];
  });
  return h(
    "details",
    { class: "card" },
    h("summary", { "data-key": "steps" }, "Every step"),
    h("pre", {}, lines.join("\n")),
  );
}
