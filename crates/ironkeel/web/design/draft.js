// The text that the wizard works on. The server edits and judges it, and keeps it for all tabs until it is saved.

import { Refusal, call, isRefusal } from "../api.js";

/** @typedef {{text?: string, edits?: [Path, Value][], pasted?: string}} Wish */
/** @typedef {"field" | "text" | "shape"} Origin A field of the form, the YAML's pane, or anything else. */

export class Draft {
  /** @type {Revision} */
  revision = { text: "", values: null, diagnostics: [], summary: null, notes: [] };
  /** As it is on disk. @type {Version & {path: string}} */
  file = { text: "", base: null, path: "" };
  /** @type {string | null} */
  base = null;
  /** It grows whenever the text may no longer match the form's fields. */
  shape = 0;
  /** Until the user asks for a verdict, what has not been filled in yet is no error. */
  isJudged = false;
  /** The dotted paths that the user has typed at. @type {Set<string>} */
  touched = new Set();
  /** Called when a change begins, and when it has ended. */
  onChange = () => {};
  /** It outlasts the wizard, as a change that is on its way does. @type {Promise<unknown>} */
  static #turn = Promise.resolve();
  /** @type {Set<{origin: Origin, key?: string}>} */
  #pending = new Set();
  #begun = 0;

  /** Until every change and save that was begun has ended. */
  static settled() {
    return Draft.#turn;
  }

  static async open() {
    await Draft.settled();
    const draft = new Draft();
    await draft.#load();
    return draft;
  }

  get isSaved() {
    return this.awaitsOnly() && this.file.base !== null && this.revision.text === this.file.text;
  }

  get isStale() {
    return this.base !== this.file.base;
  }

  /** Whether every change that is on its way, if any, comes from there. @param {Origin} [origin] */
  awaitsOnly(origin) {
    return [...this.#pending].every((it) => it.origin === origin);
  }

  /** @param {Path} path @returns {Value} */
  get(path) {
    let value = this.revision.values;
    for (const step of path) {
      // One item may stand for its list.
      value = (typeof step === "number" ? [value].flat()[step] : Object(value)[step]) ?? null;
    }
    return /** @type {Value} */ (value);
  }

  /** @param {Path} path */
  list(path) {
    return [this.get(path) ?? []].flat();
  }

  /** Whether it only says that a value is missing which the user has not come to yet. @param {Diagnostic} it */
  isPremature({ severity, path }) {
    if (this.isJudged || severity !== "error" || !path || this.touched.has(path)) return false;
    const steps = path.split(".").map((step) => (/^\d+$/.test(step) ? Number(step) : step));
    return this.list(steps).every((value) => value === "");
  }

  /**
   * Each change works on the result of the one before it. Of those with one `key`, only the last need be sent.
   * @param {() => Wish} wish @param {Origin} origin @param {string} [key]
   */
  change(wish, origin = "shape", key) {
    const work = async () => {
      const { text } = this.revision;
      this.revision = await call("draft", { text, replaces: text, ...wish() });
    };
    return this.#queue(origin, work, key);
  }

  /** Takes over what another tab or an editor has changed. */
  async follow() {
    const begun = this.awaitsOnly() && this.#begun;
    /** @type {Kept} */
    const { file, draft } = await call("draft");
    const differs = draft.text !== this.revision.text || draft.base !== this.base || file.base !== this.file.base;
    if (differs && begun === this.#begun) await this.#queue("shape", () => this.#load());
  }

  save() {
    this.isJudged = true;
    return this.#queue("field", async () => {
      const { text } = this.revision;
      /** @type {{base: string}} */
      const { base } = await call("file", { text, base: this.base });
      this.base = base;
      this.file = { ...this.file, text, base };
    });
  }

  discard() {
    return this.#queue("shape", () => call("discard", {}).then(() => this.#load()));
  }

  async #load() {
    /** @type {Kept} */
    const { file, draft } = await call("draft");
    this.revision = await call("draft", { text: draft.text });
    [this.file, this.base] = [file, draft.base];
    this.shape++;
  }

  /** @param {Origin} origin @param {() => Promise<unknown>} work @param {string} [key] */
  #queue(origin, work, key) {
    const ticket = { origin, key };
    this.#begun++;
    this.#pending.add(ticket);
    this.onChange();
    const next = Draft.#turn.then(async () => {
      try {
        if (!this.#pending.has(ticket))
          throw new Refusal([{ severity: "error", message: "the draft has changed", fix: "make your change again" }]);
        if (key && [...this.#pending].some((it) => it !== ticket && it.key === key)) return;
        await work();
        if (origin !== "field") this.shape++;
      } catch (error) {
        if (isRefusal(error, "file-changed")) await this.#startOver();
        throw error;
      } finally {
        this.#pending.delete(ticket);
        this.onChange();
      }
    });
    Draft.#turn = next.catch(() => {});
    return next;
  }

  /** The changes that wait were meant for another text, so they are dropped. */
  async #startOver() {
    await this.#load();
    this.#pending.clear();
  }
}
