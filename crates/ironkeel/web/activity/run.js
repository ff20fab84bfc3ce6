// The latest run: its checks, plan and question, and then each machine's progress.

import { Refusal, call } from "../api.js";
import { flagsIn } from "../controls.js";
import { Draft } from "../design/draft.js";
import { h, redraw } from "../dom.js";
import {
  badge,
  button,
  card,
  count,
  empty,
  field,
  findings,
  flagBoxes,
  flagsOf,
  kubeconfigButton,
  linkButton,
  loading,
  prose,
  quiet,
} from "../parts.js";
import { diff, plan } from "../plan.js";
import { all, everyStep, timeline } from "./timeline.js";

/** The server keeps every event, so a page that is opened later shows the same. @type {Run | null} */
let run = null;
/** @type {(() => void) | undefined} */
let onNews;
/** @type {Promise<unknown>} */
let turn = Promise.resolve();

/** Fetches what is new, one call at a time so that no event comes twice. */
export function follow() {
  const next = turn.then(async () => {
    /** @type {Run | null} */
    const news = await call(`run?id=${run?.id ?? 0}&after=${run?.events.length ?? 0}`);
    run = news && { ...news, events: news.id === run?.id ? run.events.concat(news.events) : news.events };
    const busy = /** @type {HTMLElement} */ (document.getElementById("busy"));
    busy.hidden = !run?.active;
    busy.textContent = typeof run?.question === "number" ? "asks" : "running";
    onNews?.();
    return run;
  });
  turn = next.catch(() => {});
  return next;
}

export function runPage() {
  const page = h("div");
  const [head, outcome, question] = [
    h("div", { class: "head" }),
    h("div", { id: "outcome", role: "status" }),
    h("div"),
  ];
  const [found, edited, planned, progress, steps] = [
    h("div"),
    h("div", { id: "edit" }),
    h("div"),
    h("div", { id: "progress" }),
    h("div"),
  ];
  const board = h("div", { class: "stack" }, head, outcome, found, progress, edited, planned, question, steps);
  redraw(page, "loading", () => empty("Activity", loading("Loading…")));
  onNews = () => {
    const now = run;
    redraw(page, !now, () =>
      now
        ? board
        : empty(
            "Nothing has run yet",
            quiet("Plans and progress appear here."),
            linkButton("#overview", "Go to the overview"),
          ),
    );
    if (!now) return;
    const news = all(now, "finding").filter(({ finding }) => !(now.stopped && finding.id === "interrupted"));
    const distinct = [...new Map(news.map(({ finding }) => [finding.message, finding])).values()];
    const [edit] = all(now, "edit");
    const [digest, notes] = [all(now, "plan").at(-1)?.plan, all(now, "note").map((it) => it.text)];
    const hasBegun = all(now, "state").length > 0;
    redraw(head, [now.id, now.active, now.question, now.stopped], () => heading(now));
    redraw(outcome, [now.id, now.active, notes, hasBegun, !digest], () => result(now, notes, hasBegun || !!digest));
    redraw(found, distinct, () => distinct.length > 0 && card("Findings", findings(distinct)));
    redraw(edited, now.id, () => edit && card("Change to the file", diff(edit.diff)));
    redraw(planned, [now.id, !digest], () => digest && card("Plan", plan(digest)));
    redraw(question, [now.id, now.question], () => asking(now));
    redraw(
      progress,
      [now.id, now.events.length, now.stopped, now.active && Math.floor(now.seconds)],
      () => hasBegun && timeline(now),
    );
    redraw(steps, [now.id, now.events.length], () => hasBegun && everyStep(now));
  };
  follow().catch(() => {});
  return page;
}

/** @param {Run} it */
function heading(it) {
  const isDeclined = all(it, "answer").at(-1)?.yes === false && all(it, "step-started").length === 0;
  let state = isDeclined ? badge("plain", "Cancelled") : badge("bad", "Failed");
  if (it.stopped) state = it.active ? badge("busy", "Stopping…") : badge("warn", "Stopped");
  else if (it.active) state = badge("busy", it.question === null ? "Running" : "Waiting for you");
  if (all(it, "ended")[0]?.ok) state = badge("good", "Done");
  const stop = it.active && it.question === null && !it.stopped && button("Stop", () => call("stop", {}).then(follow));
  return [h("div", { class: "title", role: "status" }, h("h1", {}, it.title), state), stop];
}

/** @param {Run} it @param {string[]} notes @param {boolean} isPlanned */
function result(it, notes, isPlanned) {
  const [done] = all(it, "done");
  const said = notes.map((text) => h("p", { class: "note" }, prose(text)));
  if (it.active)
    return notes.length > 0
      ? h("div", { class: "card" }, said)
      : !isPlanned && loading("Connecting to the machines, and checking them…");
  const work =
    done &&
    h("p", {}, done.steps > 0 ? `${count(done.steps, "step")} in ${done.seconds} s.` : "There was nothing to change.");
  const isDone = all(it, "ended")[0]?.ok;
  const options = h("form", {}, !isDone && it.repeatable && flagBoxes(...offered(it)));
  const again = () => call("again", { id: it.id, flags: flagsOf(new FormData(options)) }).then(follow);
  const next = [
    isDone ? done && kubeconfigButton("primary") : it.repeatable && button("Run again", again, { class: "primary" }),
    h("a", { class: "button", href: "#overview" }, "Go to the overview"),
  ];
  return h("div", { class: "card" }, isDone && work, said, options, h("div", { class: "buttons" }, next));
}

/** The flags that its findings and waits name, and that its command takes. @param {Run} it */
function offered(it) {
  const said = JSON.stringify([all(it, "finding"), all(it, "state")]);
  return [...new Set(flagsIn(said))].filter((flag) => it.flags.includes(flag.replace(/=.*/, "")));
}

/** @param {Run} it */
function asking({ id, question, events }) {
  const event = events[question ?? -1];
  if (event?.event !== "question") return null;
  const name = event.name ? h("input", { autocomplete: "off", spellcheck: "false" }) : null;
  const answer = (/** @type {boolean} */ yes) => async () => {
    if (yes && name && name.value.trim() !== event.name)
      throw new Refusal([{ severity: "error", message: `that is not \`${event.name}\`` }]);
    await Draft.settled();
    await call("answer", { id, question, yes }).then(follow);
  };
  return h(
    "div",
    { class: "card head question" },
    name ? field(event.text, name) : h("strong", {}, event.text),
    h(
      "div",
      { class: "buttons" },
      button("Cancel", answer(false)),
      button("Confirm", answer(true), { class: "primary" }),
    ),
  );
}
