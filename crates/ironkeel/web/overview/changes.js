// Changes to a running cluster's file. Each starts `apply`, whose plan and question come under Activity.

import { Refusal, call, startRun } from "../api.js";
import { PASTE_HINT } from "../design/sources.js";
import { h } from "../dom.js";
import { DRAIN_RISKS, button, dialog, field, findings, flagBoxes, flagsOf, later, prose, quiet } from "../parts.js";

export const SHOW = "Show the plan";
export const LATER = "Nothing changes, in the file or on a machine, until you confirm the plan.";
const REMOVAL_RISKS = [...DRAIN_RISKS, "allow-local-volume-loss"];

/**
 * Plans with a changed copy of the file.
 * @param {string} title @param {string[]} flags @param {(values: Value) => import("../design/draft.js").Wish} change
 */
async function applyChanged(title, flags, change) {
  /** @type {Version} */
  const { text, base } = await call("file");
  /** @type {Revision} */
  const now = await call("draft", { text });
  const wish = change(now.values);
  /** @type {Revision} */
  const { diagnostics, notes, text: changed } = await call("draft", { text, ...wish });
  const errors = diagnostics.filter((it) => it.severity === "error");
  if (errors.length > 0)
    throw new Refusal(errors.map(({ severity, message, hint }) => ({ severity, message, fix: hint })));
  if (wish.pasted && changed === text)
    throw new Refusal([{ severity: "error", message: "no machine is new", cause: notes.join("\n") }]);
  const version = changed === text ? undefined : { text: changed, base };
  await startRun({ title, action: "apply", flags, notes, version });
}

/** @param {string} current */
export function upgrade(current) {
  const input = h("input", { name: "version", required: true, value: current });
  /** @param {string} key @param {string} version @param {FormData} form */
  const plan = (key, version, form) =>
    applyChanged(`Upgrade ${key === "kubernetes" ? "" : `${key} `}to ${version}`, flagsOf(form), () => ({
      edits: [[[key, "version"], version]],
    }));
  const minor = (/** @type {string} */ version) => Number(version.split(".")[1]);
  /** @param {VersionReport} report */
  function choices({ programs, path, findings: found }) {
    const available = programs.find((it) => it.name === "kubernetes")?.available;
    const near = available?.filter((it) => minor(it) <= minor(current) + 1) ?? [];
    const newest = [...Map.groupBy(near, minor).values()].flatMap((patches) => patches.slice(-3));
    const step = (/** @type {VersionReport["path"][0]} */ { key, version, reason }, /** @type {number} */ index) => {
      const begin = () => plan(key, version, new FormData(input.form ?? undefined));
      const isOpen = index === 0 && key !== "kubernetes" && !version.endsWith("x") && !reason.endsWith("not found");
      return h(
        "li",
        {},
        prose(`${key} ${version}: ${reason} `),
        isOpen && button("Plan this first", begin, { class: "link" }),
      );
    };
    return [
      newest.length > 0
        ? h(
            "div",
            { class: "chips", id: "versions" },
            newest.map((it) => button(it, () => (input.value = it))),
          )
        : quiet(available ? "No newer version is available." : "Which versions are available is unknown."),
      path.length > 0 && [h("h3", {}, "The path from here"), h("ol", {}, path.map(step))],
      findings(found),
    ];
  }
  const body = [
    field("Kubernetes version", input, `The file has ${current}. Go one minor version at a time.`),
    later("Looking for newer versions…", call("report", { report: "versions" }), choices),
    flagBoxes(...DRAIN_RISKS),
    quiet(LATER),
  ];
  dialog("Upgrade", body, [SHOW, (form) => plan("kubernetes", input.value.trim(), form)]);
}

export function add() {
  const pasted = h("textarea", { rows: 5, required: true, spellcheck: "false" });
  const hint = `${PASTE_HINT} With no role, each becomes a worker. Blank machines are added under Design.`;
  const body = [field("Machines", pasted, hint), quiet(LATER)];
  dialog("Add machines", body, [SHOW, () => applyChanged("Add machines", [], () => ({ pasted: pasted.value }))]);
}

/** It need no longer be in the file. @param {string} name */
export function remove(name) {
  /** @param {Value} values @returns {import("../design/draft.js").Wish} */
  function without(values) {
    const nodes = [/** @type {{nodes: {name: string}[]}} */ (values).nodes].flat();
    const index = nodes.findIndex((node) => node?.name === name);
    return { edits: index < 0 ? [] : [[["nodes", index], null]] };
  }
  const what =
    "It is drained and cleaned, and leaves the cluster and the file. So does whatever else is no longer in the file.";
  dialog(
    `Remove ${name}`,
    [h("p", {}, what), flagBoxes(...REMOVAL_RISKS), quiet(LATER)],
    [SHOW, (form) => applyChanged(`Remove ${name}`, ["prune", ...flagsOf(form)], without)],
  );
}
