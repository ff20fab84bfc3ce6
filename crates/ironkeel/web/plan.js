// A plan, and the diffs in it.

import { h } from "./dom.js";
import { count, quiet } from "./parts.js";

/** @param {string} text */
export function diff(text) {
  /** @type {Record<string, string>} */
  const tones = { "+": "added", "-": "removed" };
  const tone = (/** @type {string} */ line) => (/^(---|\+\+\+|@@) /.test(line) ? "place" : tones[line.charAt(0)]);
  const lines = text.trimEnd().split("\n");
  return h(
    "pre",
    { class: "diff" },
    lines.map((line) => h("span", { class: tone(line) }, `${line}\n`)),
  );
}

/** @param {Digest} digest */
export function plan({ blocks, remarks, summary }) {
  const block = (/** @type {Digest["blocks"][0]} */ [nodes, lines]) =>
    h(
      "details",
      { class: "block", open: lines.length <= 8 || lines.some((line) => line.diffs.length > 0) },
      h(
        "summary",
        { "data-key": `plan ${nodes[0]}` },
        h("strong", {}, nodes.join(", ")),
        h("span", { class: "quiet" }, count(lines.length, "step")),
      ),
      h(
        "ul",
        {},
        lines.map((line) => h("li", {}, line.text, line.diffs.map(diff))),
      ),
    );
  // Remarks tell of downtime, so they come before the steps, which can fill many screens.
  return [h("p", {}, summary), remarks.map((remark) => quiet(remark)), blocks.map(block)];
}
