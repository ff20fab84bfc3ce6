// The table of machines.

import { h, redraw } from "../dom.js";
import { button, quiet, table } from "../parts.js";
import { health, openMachine } from "./machine.js";
import { usageChart } from "./usage.js";

const COLUMNS = ["Name", "Health", "Address", "Roles", "Version", "Components", "Labels", "Usage"];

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
      const open = (/** @type {string} */ name) => openMachine(name, () => latest?.status.nodes);
      const shown = troubledFirst.flatMap((node) => {
        const it = row(node, labels[node.name] ?? {}, open);
        if (!it.textContent?.toLowerCase().includes(wanted)) return [];
        it.append(h("td", {}, usageChart(node.name)));
        return it;
      });
      return shown.length > 0 ? shown : h("tr", {}, h("td", { colspan: COLUMNS.length }, quiet("No machine matches.")));
    });
  }
  const element = h(
    "section",
    { class: "card" },
    h("div", { class: "head" }, h("h2", {}, "Machines"), filter),
    table(COLUMNS, body, "machines"),
  );
  /** @param {Overview | undefined} overview */
  function update(overview) {
    latest = overview;
    draw();
  }
  return { element, update };
}

/** @param {Machine} node @param {Record<string, string>} labels @param {(name: string) => void} open */
function row(node, labels, open) {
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
      button(node.name, () => open(node.name), { class: "link" }),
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
