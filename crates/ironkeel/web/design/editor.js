// The YAML beside the form, with the line numbers that errors cite.

import { h } from "../dom.js";

/** @param {import("./draft.js").Draft} draft */
export function editor(draft) {
  const text = h("textarea", {
    id: "yaml",
    "data-key": "yaml",
    spellcheck: "false",
    wrap: "off",
    autocapitalize: "off",
  });
  const numbers = h("pre", { class: "numbers", "aria-hidden": "true" });
  /** What was typed here and did not reach the server stays here. */
  let shown = "";
  function number() {
    numbers.textContent = text.value
      .split("\n")
      .map((_, index) => index + 1)
      .join("\n");
    numbers.scrollTop = text.scrollTop;
  }
  text.addEventListener("scroll", () => (numbers.scrollTop = text.scrollTop));
  text.addEventListener("input", () => {
    const typed = text.value;
    draft.change(() => ({ text: typed }), "text", "yaml").catch(() => {});
    number();
  });
  function update() {
    text.disabled = !draft.awaitsOnly("text");
    if (!draft.awaitsOnly() || shown === draft.revision.text) return;
    shown = draft.revision.text;
    if (text.value !== shown) text.value = shown;
    number();
  }
  return { element: h("div", { class: "editor" }, numbers, text), update };
}
