// Work on a running cluster that leaves its file as it is. Each starts a command, which goes on under Activity.

import { Refusal, call, startRun } from "../api.js";
import { h } from "../dom.js";
import {
  DRAIN_RISKS,
  checkbox,
  dialog,
  field,
  findings,
  flagBoxes,
  flagsOf,
  later,
  moment,
  quiet,
  select,
  typed,
} from "../parts.js";
import { LATER, SHOW } from "./changes.js";

/** @type {[string, string][]} */
const ROTATED = [
  ["all", "All of them"],
  ["cluster-ca", "The cluster's CA"],
  ["etcd-ca", "etcd's CA"],
  ["front-proxy-ca", "The front proxy's CA"],
  ["service-account", "The service account key"],
  ["encryption-key", "The key that encrypts Secrets"],
];

/** @param {string} message */
function refusal(message) {
  return new Refusal([{ severity: "error", message }]);
}

/** @param {string} name */
export function reboot(name) {
  dialog(
    `Reboot ${name}`,
    [h("p", {}, "It is drained, rebooted and uncordoned."), flagBoxes(...DRAIN_RISKS, "allow-downtime"), quiet(LATER)],
    [SHOW, (form) => startRun({ title: `Reboot ${name}`, action: "reboot", node: name, flags: flagsOf(form) })],
  );
}

/** @param {Machine[]} machines */
export function patch(machines) {
  const boxes = machines.map((it) => checkbox(it.name, { name: "node", value: it.name, checked: !it.maintenance }));
  const body = [
    h("p", {}, "Each machine in turn is drained, patched, rebooted if its OS asks for that, and uncordoned."),
    h("fieldset", { class: "field" }, h("legend", {}, "Machines"), h("div", { class: "chips" }, boxes)),
    field(
      "Shell command",
      h("input", { name: "script", spellcheck: "false" }),
      "Run as root. Leave it empty for the distribution's own upgrade.",
    ),
    flagBoxes("reboot", ...DRAIN_RISKS, "allow-downtime"),
    quiet(LATER),
  ];
  const start = async (/** @type {FormData} */ form) => {
    const nodes = form.getAll("node").map(String);
    if (nodes.length === 0) throw refusal("no machine is chosen");
    await startRun({
      title: "Patch machines",
      action: "patch",
      nodes,
      script: typed(form, "script"),
      flags: flagsOf(form),
    });
  };
  dialog("Patch machines", body, [SHOW, start]);
}

export function backUp() {
  const secret = () => h("input", { type: "password", autocomplete: "new-password" });
  const [passphrase, again] = [secret(), secret()];
  const body = [
    h(
      "p",
      {},
      "This takes a snapshot of etcd, and writes it with the keys and cluster.yaml into one encrypted archive beside that file. Nothing restarts.",
    ),
    field("Passphrase", passphrase, "Leave it empty to encrypt to backup.recipients in cluster.yaml."),
    field("Passphrase again", again),
  ];
  const start = async () => {
    if (passphrase.value !== again.value) throw refusal("the two passphrases differ");
    await startRun({ title: "Back up", action: "backup", passphrase: passphrase.value || undefined });
  };
  dialog("Back up", body, ["Back up now", start]);
}

export function restore() {
  /** @param {BackupReport} report */
  function choices({ backups, files, findings: found }) {
    /** @type {[string, string][]} */
    const stored = backups
      .toReversed()
      .map((it) => [`stored ${it.location}`, `${moment(it.taken)}: ${it.kind}, of ${it.node}`]);
    /** @type {[string, string][]} */
    const beside = files
      .toSorted()
      .toReversed()
      .map((name) => [`file ${name}`, name]);
    return [field("Backup", select("known", [["", "Choose one"], ...beside, ...stored])), findings(found)];
  }
  const passphrase = h("input", { type: "password", autocomplete: "off" });
  const body = [
    h(
      "p",
      {},
      "The cluster goes back to a backup. Ironkeel tries the backup first, and then says what would be lost and asks.",
    ),
    later("Listing the backups…", call("report", { report: "backups" }), choices),
    field(
      "Or another archive",
      h("input", { name: "file", spellcheck: "false" }),
      "Its path on the machine that runs Ironkeel.",
    ),
    field("Passphrase", passphrase, "If it is encrypted with one. The control plane nodes' local backups need no key."),
    field("Key file", h("input", { name: "identity", spellcheck: "false" }), "If it is encrypted to an age key."),
  ];
  const start = async (/** @type {FormData} */ form) => {
    const [file, known] = [typed(form, "file"), /^(stored|file) (.*)/.exec(typed(form, "known") ?? "")];
    if (!file === !known) throw refusal("choose a backup or name an archive, and not both");
    const source = known ? { [known[1] ?? ""]: known[2] } : { file };
    const keys = { passphrase: passphrase.value || undefined, identity: typed(form, "identity") };
    await startRun({ title: "Restore", action: "restore", ...source, ...keys });
  };
  dialog("Restore", body, ["Try the backup", start]);
}

export function rotate() {
  /** @type {[string, string][]} */
  const pauses = [
    ["", "None"],
    ["trust", "Once the new keys are trusted"],
    ["switch", "Once the new keys are in use"],
  ];
  const body = [
    h(
      "p",
      {},
      "New keys are trusted, then used, and then the old ones are dropped. The same choice goes on with a rotation that was paused.",
    ),
    field("Keys", select("what", ROTATED)),
    field(
      "Pause",
      select("pause", pauses),
      "Old and new credentials both work in a pause, so you can hand out new kubeconfigs.",
    ),
    flagBoxes("allow-bare-pod-loss", "allow-emptydir-loss", "allow-stale-pods"),
    quiet(LATER),
  ];
  const start = (/** @type {FormData} */ form) =>
    startRun({
      title: "Rotate keys",
      action: "rotate",
      what: typed(form, "what"),
      pause: typed(form, "pause"),
      flags: flagsOf(form),
    });
  dialog("Rotate keys", body, [SHOW, start]);
}

export function start() {
  const what =
    "Machines with a BMC are switched on. Ironkeel waits for the others, uncordons the nodes, and waits until the cluster is healthy.";
  dialog("Start", h("p", {}, what), ["Start the cluster", () => startRun({ title: "Start", action: "start" })]);
}
