// Inputs that are bound to a value of the draft, each with a place for that value's errors.

import { h, newId, redraw } from "../dom.js";
import { checkbox, field, prose } from "../parts.js";

/** @typedef {{hint?: string, placeholder?: string, required?: boolean, kind?: "list" | "pairs", within?: Entry}} Options */
/** @typedef {{path: Path, name: string, isDefining?: boolean}} Entry An item of a list that exists only for its fields. */

export class Fields {
  /** By dotted path. `refused` is why the last edit did not reach the text. @type {Map<string, {errors: HTMLElement, control?: HTMLElement, refused?: string}>} */
  #slots = new Map();

  /** @param {import("./draft.js").Draft} draft */
  constructor(draft) {
    this.draft = draft;
  }

  /** A place for the errors of a value, and of what is below it and has none. @param {Path} path @param {HTMLElement} [control] */
  slot(path, control) {
    const errors = h("div", { class: "errors", id: newId(), "aria-live": "polite" });
    this.#slots.set(path.join("."), { errors, control });
    return errors;
  }

  showErrors() {
    const placed = Map.groupBy(this.draft.revision.diagnostics, ({ path }) => {
      const steps = path?.split(".") ?? [];
      while (steps.length > 0 && !this.#slots.has(steps.join("."))) steps.pop();
      return steps.join(".");
    });
    for (const [path, { errors, control, refused }] of this.#slots) {
      const own = (placed.get(path) ?? []).map((it) => ({
        severity: this.draft.isPremature(it) ? "quiet" : it.severity,
        text: `${it.message}: ${it.hint}`,
      }));
      if (refused) own.push({ severity: "error", text: refused });
      redraw(errors, own, () => own.map((it) => h("p", { class: it.severity }, prose(it.text))));
      if (control) control.ariaInvalid = String(own.some((it) => it.severity === "error"));
    }
  }

  /** @param {Path} path @param {Value} value @param {Entry} [entry] @returns {[Path, Value][]} */
  #edits(path, value, entry) {
    if (!entry) return [[path, value]];
    const name = [...entry.path, "name"];
    if (value !== null)
      return [
        [name, this.draft.get(name) ?? entry.name],
        [path, value],
      ];
    const others = Object.keys(this.draft.get(entry.path) ?? {}).filter(
      (key) => key !== "name" && key !== path[entry.path.length],
    );
    if (!entry.isDefining && others.length > 0) return [[path, null]];
    const list = entry.path.slice(0, -1);
    return [[this.draft.list(list).length > 1 ? entry.path : list, null]];
  }

  /** @param {Path} path @param {Value} value @param {Entry} [entry] */
  async #set(path, value, entry) {
    const [key, origin] = [path.join("."), entry?.isDefining && value === null ? "shape" : "field"];
    this.draft.touched.add(key);
    const sent = this.draft.change(
      () => ({ edits: this.#edits(path, value, entry) }),
      /** @type {"shape" | "field"} */ (origin),
      key,
    );
    const refused = await sent.catch((/** @type {Error} */ error) => error.message);
    const slot = this.#slots.get(path.join("."));
    if (slot) slot.refused = refused ?? undefined;
    this.showErrors();
  }

  /** @param {string} label @param {Path} path @param {Options} [options] */
  text(label, path, { hint, placeholder, required, kind, within } = {}) {
    const now = this.draft.get(path);
    const shown =
      kind === "pairs"
        ? Object.entries(now ?? {}).map(([key, value]) => `${key}=${value ?? ""}`)
        : this.draft.list(path);
    const input = h("input", {
      value: shown.join(", "),
      placeholder,
      spellcheck: "false",
      autocomplete: "off",
      autocapitalize: "off",
      "data-key": path.join("."),
    });
    input.addEventListener("input", () =>
      this.#set(path, read(input.value.trim(), kind) ?? (required ? "" : null), within),
    );
    return field(label, input, hint, this.slot(path, input));
  }

  /** @param {string} label @param {Path} path @param {Record<string, string>} choices By value; the empty one leaves it out. @param {Options} [options] */
  choice(label, path, choices, { hint, within } = {}) {
    const now = String(this.draft.get(path) ?? "");
    const options = Object.entries({ [now]: now, ...choices }).toSorted(([a], [b]) => Number(!!a) - Number(!!b));
    const select = h(
      "select",
      { "data-key": path.join(".") },
      options.map(([value, text]) => h("option", { selected: value === now }, text)),
    );
    select.addEventListener("change", () => this.#set(path, options[select.selectedIndex]?.[0] || null, within));
    return field(label, select, hint, this.slot(path, select));
  }

  /** @param {string} label @param {Path} path @param {string[]} choices */
  several(label, path, choices) {
    const change = () =>
      this.#set(
        path,
        choices.filter((_, index) => boxes[index]?.querySelector(":checked")),
      );
    /** @type {HTMLElement[]} */
    const boxes = choices.map((it) =>
      checkbox(it, { checked: this.draft.list(path).includes(it), change, "data-key": `${path.join(".")}.${it}` }),
    );
    return h(
      "fieldset",
      { class: "field" },
      h("legend", {}, label),
      h("div", { class: "chips" }, boxes),
      this.slot(path),
    );
  }

  /** @param {string} label @param {Path} path */
  flag(label, path) {
    const change = () => this.#set(path, box.querySelector(":checked") ? "true" : null);
    const box = checkbox(label, {
      checked: String(this.draft.get(path)).toLowerCase() === "true",
      change,
      "data-key": path.join("."),
    });
    return h("div", { class: "field" }, box, this.slot(path));
  }
}

/** @param {string} text @param {Options["kind"]} kind @returns {Value} */
function read(text, kind) {
  const items = text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
  if (!kind || items.length === 0) return (!kind && text) || null;
  if (kind === "list") return items.length > 1 ? items : items.join();
  return Object.fromEntries(
    items.map((item) => [item.split("=")[0]?.trim(), item.split("=").slice(1).join("=").trim()]),
  );
}
