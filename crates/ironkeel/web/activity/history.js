// The runs that the control plane nodes remember, of every operator, each with its diff, plan and log.

import { call } from "../api.js";
import { h } from "../dom.js";
import { badge, button, dialog, findings, later, logPane, moment, quiet, table } from "../parts.js";
import { diff } from "../plan.js";

const COLUMNS = ["Command", "Outcome", "Started", "User", "Summary"];

export function historyPage() {
  /** @type {Promise<{runs: PastRun[], findings: Finding[]}>} */
  const answer = call("report", { report: "history" });
  const list = later("Asking the control plane nodes…", answer, (it) => [
    findings(it.findings),
    it.runs.length > 0
      ? table(COLUMNS, h("tbody", {}, it.runs.toReversed().map(row)), "runs")
      : quiet("No run is on record."),
  ]);
  return h("div", { class: "stack" }, h("h1", {}, "History"), h("section", { class: "card" }, list));
}

/** @param {PastRun} run */
function outcome({ outcome, summary }) {
  if (outcome === "failed" && summary.split("\n")[0] === "interrupted") return badge("warn", "Stopped");
  if (outcome === "unfinished") return badge("warn", "Running, or killed");
  return outcome === "succeeded" ? badge("good", "Succeeded") : badge("bad", "Failed");
}

/** @param {PastRun} run */
function row(run) {
  const cells = [outcome(run), moment(run.started), `${run.user}@${run.host}`, run.summary.split("\n")[0]];
  const open = button(run.command, () => details(run), { class: "link" });
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, open),
    cells.map((cell) => h("td", {}, cell)),
  );
}

/** @param {PastRun} run */
function details(run) {
  /** @type {Promise<{diff: string, plan: string, log: string}>} */
  const answer = call("report", { report: "history", id: run.id });
  const part = (/** @type {string} */ title, /** @type {Child} */ body) => body && [h("h3", {}, title), body];
  dialog(run.command, [
    h("p", { class: "chips" }, outcome(run), h("span", { class: "quiet" }, `${moment(run.started)} · ${run.id}`)),
    run.summary && h("p", { class: "note" }, run.summary),
    later("Reading the run…", answer, (it) => [
      part("Change to the file", it.diff && diff(it.diff)),
      part("Plan", it.plan && logPane("Plan", it.plan)),
      part("Log", it.log ? logPane("Log", it.log) : quiet("None was kept.")),
    ]),
  ]).classList.add("wide");
}
