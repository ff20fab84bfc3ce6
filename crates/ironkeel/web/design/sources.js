// Machines from elsewhere than the keyboard.

import { Refusal, call, findingsOf, poll } from "../api.js";
import { h, redraw } from "../dom.js";
import { checkbox, dialog, field, findings, loading, prose, quiet } from "../parts.js";

export const PASTE_HINT =
  "Hosts as [user@]host, with ranges such as node[1:3]; a table with a header; or an Ansible inventory.";

/** @param {import("./draft.js").Draft} draft */
export function paste(draft) {
  const pasted = h("textarea", { rows: 8, required: true, spellcheck: "false" });
  const file = h("input", { type: "file" });
  file.addEventListener("change", async () => {
    const bytes = new Uint8Array((await file.files?.[0]?.arrayBuffer()) ?? new ArrayBuffer(0));
    // Spreadsheets often save UTF-16.
    const encoding = bytes[0] === 0xff ? "utf-16le" : bytes[0] === 0xfe ? "utf-16be" : "utf-8";
    pasted.value = new TextDecoder(encoding).decode(bytes);
  });
  const body = [field("Machines", pasted, PASTE_HINT), field("Or read them from a file", file)];
  dialog("Paste or import", body, ["Add them", () => draft.change(() => ({ pasted: pasted.value }))]);
}

const FATES = { "carried-over": "Carried over", "left-alone": "Left alone", replaced: "Replaced" };

/** @param {import("./draft.js").Draft} draft */
export function adopt(draft) {
  const host = h("input", { required: true, placeholder: "root@203.0.113.11", spellcheck: "false" });
  const body = [
    quiet("Ironkeel reads the cluster and saves its file. No machine changes until you confirm a plan."),
    field("One of its control plane nodes", host, "As [user@]host. The page's SSH settings apply."),
  ];
  const read = async () => {
    // A new file's version and ranges are only proposals.
    const kept = ["name", "ssh", "artifacts"].filter((key) => draft.get([key]) !== null);
    const lines = kept.map((key) => `${key}: ${JSON.stringify(draft.get([key]))}\n`);
    const text = draft.base === null ? `apiVersion: ironkeel/v1\n${lines.join("")}` : draft.revision.text;
    /** @type {{report: {fate: string, subject: string, reason: string}[]}} */
    const { report } = await call("adopt", { host: host.value.trim(), version: { text, base: draft.base } });
    await draft.discard();
    const section = (/** @type {[string, string]} */ [fate, title]) => [
      h("h3", {}, title),
      h(
        "ul",
        {},
        report.filter((it) => it.fate === fate).map((it) => h("li", {}, prose(`${it.subject}: ${it.reason}`))),
      ),
    ];
    const next = quiet("The file is saved. Read it, and plan the takeover under Review.");
    dialog("What was found", [next, Object.entries(FATES).map(section)]);
  };
  dialog("Adopt a kubeadm cluster", body, ["Read the cluster", read]);
}

/** @param {import("./draft.js").Draft} draft */
export function discover(draft) {
  const name = h("input", {
    value: String(draft.get(["boot", "interface"]) ?? ""),
    placeholder: "eth1",
    required: true,
  });
  const [state, list] = [h("div"), h("div", { id: "discovered" })];
  const body = [
    field(
      "Interface of this machine",
      name,
      "The one on the machines' network. Discovery needs root, or a boot server that is running.",
    ),
    state,
    list,
  ];
  const add = async (/** @type {FormData} */ form) => {
    const next = draft.list(["nodes"]).length;
    /** @type {[Path, Value][]} */
    const edits = form
      .getAll("mac")
      .map((mac, index) => [["nodes", next + index], { name: "", address: "", roles: ["worker"], mac: String(mac) }]);
    if (edits.length === 0) throw new Refusal([{ severity: "error", message: "no machine is chosen" }]);
    await draft.change(() => ({ edits: [[["boot", "interface"], name.value.trim()], ...edits] }));
  };
  const element = dialog("Discover machines", body, ["Add the chosen", add]);
  /** @type {Map<string, HTMLElement>} */
  const shown = new Map();
  poll(element, 1000, async () => {
    const wish = { interface: name.value.trim(), port: Number(draft.get(["boot", "httpPort"])) || null };
    if (!wish.interface) return redraw(state, "", () => quiet("Name the interface to begin."));
    try {
      /** @type {Stranger[]} */
      const strangers = await call("discovered", wish);
      redraw(state, "listening", () =>
        loading("Switch the machines on. Those that ask to boot from the network appear here."),
      );
      for (const { mac, architecture, vendor, serial } of strangers.filter((it) => !shown.has(it.mac))) {
        const row = checkbox([mac, architecture, vendor, serial].filter(Boolean).join(" · "), {
          name: "mac",
          value: mac,
        });
        shown.set(mac, list.appendChild(row));
      }
    } catch (error) {
      redraw(state, String(error), () => findings(findingsOf(error)));
    }
  });
}
