// The table of machines, and one machine with its components and their logs.

import { machineActions } from "./actions.js";
import { call, findingsOf } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { badge, button, dialog, findings, loading, quiet } from "./parts.js";

const COLUMNS = ["Name", "Health", "Address", "Roles", "Version", "Components", "Labels"];

export function machineTable() {
  const body = h("tbody");
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter the machines",
    input: draw,
  });
  /** @type {Overview | undefined} */
  let latest;
  function draw() {
    if (!latest) return;
    const { status, labels } = latest;
    const wanted = filter.value.trim().toLowerCase();
    redraw(body, [status.nodes, labels, wanted], () => {
      const troubledFirst = status.nodes.toSorted((a, b) => Number(a.healthy) - Number(b.healthy));
      const rows = troubledFirst.map((node) => row(node, labels[node.name] ?? {}));
      const shown = rows.filter((it) => it.textContent?.toLowerCase().includes(wanted));
      return shown.length > 0 ? shown : h("tr", {}, h("td", { colspan: COLUMNS.length }, quiet("No machine matches.")));
    });
  }
  const element = h(
    "section",
    { class: "card" },
    h("div", { class: "head" }, h("h2", {}, "Machines"), filter),
    h(
      "table",
      { id: "machines" },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          COLUMNS.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      body,
    ),
  );
  /** @param {Overview} overview */
  function update(overview) {
    latest = overview;
    draw();
  }
  return { element, update };
}

/** @param {Machine} node */
function health(node) {
  if (node.maintenance) return badge("warn", "Maintenance");
  if (!node.reachable) return badge("bad", "Unreachable");
  if (node.components.length === 0) return badge("plain", "Not installed");
  if (node.components.some((it) => it.unknown) && node.components.every((it) => it.healthy || it.unknown))
    return badge("warn", "Unknown");
  if (!node.healthy) return badge("bad", node.ready === false ? "Not Ready" : "Failing");
  return node.cordon ? badge("warn", "Cordoned") : badge("good", node.ready ? "Ready" : "Up");
}

/** @param {Machine} node @param {Record<string, string>} labels */
function row(node, labels) {
  const down = node.components
    .filter((it) => !it.healthy)
    .map((it) => (it.unknown ? `${it.name} (no answer)` : it.name));
  const all = node.components.length;
  return h(
    "tr",
    {},
    h(
      "th",
      { scope: "row" },
      button(node.name, () => details(node), { class: "link" }),
    ),
    h("td", {}, health(node)),
    h("td", { class: "mono" }, node.address),
    h("td", {}, node.roles.join(", ")),
    h("td", { class: "mono" }, node.kubeletVersion),
    h(
      "td",
      { class: down.length > 0 && "down" },
      down.length > 0 ? `Failing: ${down.join(", ")}` : all > 0 && `${all} of ${all} up`,
    ),
    h(
      "td",
      {},
      Object.entries(labels).map(([key, value]) => h("code", {}, `${key}=${value}`)),
    ),
  );
}

/** @param {Machine} node */
function details(node) {
  const log = h("div");
  /** @param {string} unit */
  async function show(unit) {
    fill(log, loading(`Reading the log of ${unit}…`));
    try {
      /** @type {string[]} */
      const lines = await call("log", { node: node.name, unit });
      const text = h(
        "pre",
        { class: "log", tabindex: 0, role: "region", "aria-label": `Log of ${unit}` },
        lines.join("\n"),
      );
      fill(log, h("h3", {}, `Log of ${unit}`), lines.length > 0 ? text : quiet("It is empty."));
      text.scrollTop = text.scrollHeight;
      text.focus();
    } catch (error) {
      fill(log, findings(findingsOf(error)));
    }
  }
  const component = (/** @type {Machine["components"][0]} */ { name, healthy, unknown, error }) =>
    h(
      "li",
      {},
      healthy ? badge("good", "Up") : unknown ? badge("warn", "Unknown") : badge("bad", "Failing"),
      h("span", {}, name, error && h("small", {}, error)),
      button("Log", () => show(name), { class: "link", "aria-label": `Log of ${name}` }),
    );
  dialog(node.name, [
    h(
      "p",
      { class: "chips" },
      health(node),
      h("span", { class: "quiet" }, `${node.address} · ${node.roles.join(", ")}`),
    ),
    node.components.length > 0 && h("ul", { class: "components" }, node.components.map(component)),
    log,
    h("div", { class: "buttons" }, machineActions(node)),
  ]).classList.add("wide");
}
