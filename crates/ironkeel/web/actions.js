// Changes to a running cluster. Each starts a command, whose plan and question come under Activity.

import { Refusal, call, startRun } from "./api.js";
import { h } from "./dom.js";
import { button, checkbox, dialog, field, kubeconfigButton, quiet } from "./parts.js";
import { PASTE_HINT } from "./sources.js";

const SHOW = "Show the plan";
const LATER = "Nothing changes, in the file or on a machine, until you confirm the plan.";

export function drainRisks() {
  return [
    checkbox("Let a drain delete pods that no controller will make again", {
      name: "flag",
      value: "allow-bare-pod-loss",
    }),
    checkbox("Let a drain delete the data in emptyDir volumes", { name: "flag", value: "allow-emptydir-loss" }),
    checkbox("Let a drain evict pods that the API refuses to make again", {
      name: "flag",
      value: "allow-unreplaced-pods",
    }),
  ];
}

export function volumeRisk() {
  return checkbox("Let a node leave without its local PersistentVolumes", {
    name: "flag",
    value: "allow-local-volume-loss",
  });
}

/** @param {FormData} form */
export function flagsOf(form) {
  return form.getAll("flag").map(String);
}

/**
 * Plans with a changed copy of the file.
 * @param {string} title @param {string[]} flags @param {(values: Value) => object} change
 */
async function applyChanged(title, flags, change) {
  /** @type {Version} */
  const { text, base } = await call("file");
  /** @type {Revision} */
  const now = await call("draft", { text });
  /** @type {Revision} */
  const changed = await call("draft", { text, ...change(now.values) });
  const errors = changed.diagnostics.filter((it) => it.severity === "error");
  if (errors.length > 0)
    throw new Refusal(errors.map(({ severity, message, hint }) => ({ severity, message, fix: hint })));
  await startRun({ title, action: "apply", flags, version: { text: changed.text, base } });
}

/** @param {string} current */
function upgrade(current) {
  const version = h("input", { name: "version", required: true, value: current });
  const body = [
    field("Kubernetes version", version, `The file has ${current}. Go one minor version at a time.`),
    drainRisks(),
    quiet(LATER),
  ];
  const change = () => ({ edits: [[["kubernetes", "version"], version.value.trim()]] });
  dialog("Upgrade", body, [SHOW, (form) => applyChanged(`Upgrade to ${version.value}`, flagsOf(form), change)]);
}

function add() {
  const pasted = h("textarea", { rows: 5, required: true, spellcheck: "false" });
  const body = [
    field(
      "Machines",
      pasted,
      `${PASTE_HINT} With no role, each becomes a worker. Blank machines are added under Design.`,
    ),
    quiet(LATER),
  ];
  dialog("Add machines", body, [SHOW, () => applyChanged("Add machines", [], () => ({ pasted: pasted.value }))]);
}

function backUp() {
  const secret = () => h("input", { type: "password", autocomplete: "new-password" });
  const [passphrase, again] = [secret(), secret()];
  const body = [
    h(
      "p",
      {},
      "This takes a snapshot of etcd, and writes it with the keys and the file into one encrypted archive beside the file. Nothing restarts.",
    ),
    field("Passphrase", passphrase, "Leave it empty to encrypt to the file's backup.recipients."),
    field("Passphrase again", again),
  ];
  const start = async () => {
    if (passphrase.value !== again.value)
      throw new Refusal([{ severity: "error", message: "the two passphrases differ" }]);
    await startRun({ title: "Back up", action: "backup", passphrase: passphrase.value || undefined });
  };
  dialog("Back up", body, ["Back up now", start]);
}

/** @param {Status} status */
export function clusterActions({ installed, name, wantedVersions }) {
  if (!installed)
    return button("Check and plan", () => startRun({ title: `Install ${name}`, action: "apply" }), {
      class: "primary",
    });
  return [
    button("Upgrade", () => upgrade(wantedVersions.kubernetes)),
    button("Add machines", add),
    button("Back up", backUp),
    button("Renew certificates", () => startRun({ title: "Renew certificates", action: "renew" })),
    kubeconfigButton(),
  ];
}

/** @param {Machine} machine */
export function machineActions({ name, reachable }) {
  /** @param {Value} values */
  function without(values) {
    const nodes = [/** @type {{nodes: {name: string}[]}} */ (values).nodes].flat();
    return { edits: [[["nodes", nodes.findIndex((node) => node?.name === name)], null]] };
  }
  const downtime = () =>
    checkbox("Reboot it even if the cluster cannot spare it", { name: "flag", value: "allow-downtime" });
  const reboot = () =>
    dialog(
      `Reboot ${name}`,
      [h("p", {}, "It is drained, rebooted, and given pods again."), drainRisks(), downtime(), quiet(LATER)],
      [SHOW, (form) => startRun({ title: `Reboot ${name}`, action: "reboot", node: name, flags: flagsOf(form) })],
    );
  const remove = () =>
    dialog(
      `Remove ${name}`,
      [
        h(
          "p",
          {},
          "It is drained and cleaned, and leaves the cluster and the file. So does whatever else is no longer in the file.",
        ),
        drainRisks(),
        volumeRisk(),
        quiet(LATER),
      ],
      [SHOW, (form) => applyChanged(`Remove ${name}`, ["prune", ...flagsOf(form)], without)],
    );
  return [reachable && button("Reboot", reboot), button("Remove", remove, { class: "danger" })];
}
