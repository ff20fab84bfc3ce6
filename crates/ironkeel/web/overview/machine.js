// One machine, with its components and their logs. It follows the overview for as long as it is open.

import { call, findingsOf, poll } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { badge, button, checkbox, dialog, findings, loading, logPane, quiet } from "../parts.js";
import { remove } from "./changes.js";
import { reboot } from "./upkeep.js";

/** @param {Machine} node */
export function health(node) {
  if (node.maintenance) return badge("warn", "Maintenance");
  if (!node.reachable) return badge("bad", "Unreachable");
  if (node.components.length === 0) return badge("plain", "Not installed");
  if (node.components.some((it) => it.unknown) && node.components.every((it) => it.healthy || it.unknown))
    return badge("warn", "Unknown");
  if (!node.healthy) return badge("bad", node.ready === false ? "Not Ready" : "Failing");
  return node.cordon ? badge("warn", "Cordoned") : badge("good", node.ready ? "Ready" : "Up");
}

/** @param {string} name @param {() => Machine[] | undefined} machines As they were last seen, if that still holds. */
export function openMachine(name, machines) {
  const [state, log, actions] = [h("div", { class: "stack" }), h("div"), h("div", { class: "buttons" })];
  const component = (/** @type {Machine["components"][0]} */ { name: unit, healthy, unknown, error }) =>
    h(
      "li",
      {},
      healthy ? badge("good", "Up") : unknown ? badge("warn", "Unknown") : badge("bad", "Failing"),
      h("span", {}, unit, error && h("small", {}, error)),
      button("Log", () => fill(log, liveLog(name, unit)), { class: "link", "aria-label": `Log of ${unit}` }),
    );
  const element = dialog(name, [state, log, actions]);
  element.classList.add("wide");
  poll(element, 500, async () => {
    const all = machines();
    const node = all?.find((it) => it.name === name);
    redraw(state, [!all, node], () => {
      if (!node) return all ? quiet("It is no longer in the file.") : loading("Asking the machines…");
      return [
        h(
          "p",
          { class: "chips" },
          health(node),
          h("span", { class: "quiet" }, `${node.address} · ${node.roles.join(", ")}`),
        ),
        node.components.length > 0 && h("ul", { class: "components" }, node.components.map(component)),
      ];
    });
    redraw(
      actions,
      node?.reachable,
      () =>
        node && [
          node.reachable && button("Reboot", () => reboot(name)),
          button("Remove", () => remove(name), { class: "danger" }),
        ],
    );
  });
}

/** @param {string} node @param {string} unit */
function liveLog(node, unit) {
  const title = `Log of ${unit}`;
  const [text, trouble] = [logPane(title, ""), h("div", {}, loading(`Reading the log of ${unit}…`))];
  const follow = checkbox("Follow", { checked: true });
  const element = h("div", { class: "stack" }, h("div", { class: "head" }, h("h3", {}, title), follow), trouble, text);
  poll(element, 1500, async () => {
    const isAtEnd = () => text.scrollTop + text.clientHeight >= text.scrollHeight - 8;
    // New lines push old ones out, which would move what is being read.
    if (!follow.querySelector(":checked") || !isAtEnd()) return;
    try {
      /** @type {string[]} */
      const lines = await call("log", { node, unit });
      redraw(trouble, lines.length === 0, () => lines.length === 0 && quiet("It is empty."));
      if (!isAtEnd()) return;
      redraw(text, lines, () => lines.join("\n"));
      text.scrollTop = text.scrollHeight;
    } catch (error) {
      redraw(trouble, String(error), () => findings(findingsOf(error)));
    }
  });
  return element;
}
