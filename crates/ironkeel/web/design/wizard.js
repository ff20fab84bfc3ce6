// The wizard's frame: its steps, the YAML beside them, and saving.

import { findingsOf, poll, startRun } from "../api.js";
import { fill, h, keyed, redraw } from "../dom.js";
import {
  DRAIN_RISKS,
  badge,
  button,
  count,
  dialog,
  empty,
  findings,
  flagBoxes,
  flagsOf,
  loading,
  quiet,
} from "../parts.js";
import { Draft } from "./draft.js";
import { editor } from "./editor.js";
import { Fields } from "./fields.js";
import { STEPS } from "./steps.js";

const NAMES = [...Object.keys(STEPS), "Review"];

export function wizardPage() {
  const page = h("div", {}, empty("Design", loading("Reading the file…")));
  Draft.open().then(
    (draft) => fill(page, wizard(draft)),
    (error) => fill(page, empty("The file cannot be opened", findings(findingsOf(error)))),
  );
  return page;
}

/** @param {Draft} draft */
function wizard(draft) {
  const [state, stale, tabs] = [
    h("span", { role: "status" }),
    h("div"),
    h("nav", { class: "steps", "aria-label": "Steps" }),
  ];
  const [panels, verdict, problems] = [h("fieldset", { class: "card", "aria-label": "Form" }), h("div"), h("div")];
  const [yaml, last] = [editor(draft), review(draft, verdict)];
  const wanted = () => NAMES.find((name) => location.hash === `#design/${name}`) ?? "Cluster";
  let current = wanted();
  let fields = new Fields(draft);
  /** @type {HTMLElement[]} */
  let sections = [];
  /** The shape of the draft that the fields were filled from, unless changes were then on their way. @type {number | null} */
  let built = null;
  /** A control loses the focus while it is disabled. @type {string | null | undefined} */
  let focused;

  /** @param {string} name */
  function go(name) {
    if (name !== current) history.pushState(null, "", `#design/${name}`);
    show();
  }

  function show() {
    current = wanted();
    // Other steps show the machines' names.
    build();
    update();
    focused = "step";
    keyed(focused)?.focus();
  }

  function build() {
    built = draft.awaitsOnly() ? draft.shape : null;
    fields = new Fields(draft);
    sections = NAMES.map((name, index) => {
      const [back, next] = [NAMES[index - 1], NAMES[index + 1]];
      const moves = [
        back && button("Back", () => go(back)),
        next && button("Next", () => go(next), { class: "primary" }),
      ];
      const body =
        draft.revision.values === null && next ? quiet("Fix the YAML first.") : (STEPS[name]?.(fields) ?? last);
      return h(
        "section",
        {},
        h("h2", { tabindex: -1, "data-key": "step" }, name),
        body,
        h("div", { class: "buttons end" }, moves),
      );
    });
    fill(panels, sections[NAMES.indexOf(current)]);
  }

  /** A control works only while what it shows is what the draft holds, so that a change cannot hit another value. */
  function update() {
    const { summary } = draft.revision;
    if (document.activeElement !== document.body) focused = document.activeElement?.getAttribute("data-key");
    draft.isJudged ||= current === "Review";
    if (draft.awaitsOnly() && built !== draft.shape) build();
    panels.disabled = built !== draft.shape || !draft.awaitsOnly("field");
    yaml.update();
    const diagnostics = draft.revision.diagnostics.filter((it) => !draft.isPremature(it));
    if (focused && document.activeElement === document.body) keyed(focused)?.focus({ preventScroll: true });
    fields.showErrors();
    const errors = sections.map((section) => section.querySelectorAll(".errors .error").length);
    redraw(tabs, [current, errors], () =>
      NAMES.map((name, index) => {
        const tab = button(name, () => go(name), { "aria-current": name === current && "step" });
        if (errors[index]) tab.append(badge("bad", count(errors[index], "error")));
        return tab;
      }),
    );
    redraw(state, draft.isSaved, () => (draft.isSaved ? badge("good", "Saved") : badge("warn", "Not saved")));
    redraw(
      stale,
      draft.isStale,
      () =>
        draft.isStale &&
        h(
          "p",
          { class: "notice" },
          "The file has changed on disk since you began, so this cannot be saved. Copy what you need, and discard your changes.",
        ),
    );
    redraw(verdict, summary, () =>
      h(
        "p",
        { class: summary ? "verdict" : "down" },
        summary ?? "The file has errors. They are listed below the YAML.",
      ),
    );
    redraw(problems, diagnostics, () =>
      findings(
        diagnostics.map((it) => ({ severity: it.severity, message: `Line ${it.line}: ${it.message}`, fix: it.hint })),
      ),
    );
  }

  addEventListener("hashchange", function moved() {
    if (panels.isConnected) show();
    else removeEventListener("hashchange", moved);
  });
  setTimeout(() => poll(panels, 1500, () => draft.follow()));
  draft.onChange = update;
  update();
  const discard = () =>
    dialog("Discard your changes?", h("p", {}, "The page goes back to what is on disk."), [
      "Discard",
      () => draft.discard(),
    ]);
  return h(
    "div",
    { class: "stack" },
    h(
      "div",
      { class: "head" },
      h("div", {}, h("div", { class: "title" }, h("h1", {}, "Design"), state), quiet(draft.file.path)),
      h(
        "div",
        { class: "buttons" },
        button("Discard changes", discard),
        button("Save", () => draft.save()),
      ),
    ),
    stale,
    tabs,
    h(
      "div",
      { class: "wizard" },
      panels,
      h(
        "section",
        { class: "card source" },
        h("h2", {}, h("label", { for: "yaml" }, "YAML")),
        quiet("Type here for keys that the steps do not ask about."),
        yaml.element,
        problems,
      ),
    ),
  );
}

/** @param {Draft} draft @param {HTMLElement} verdict */
function review(draft, verdict) {
  const flags = flagBoxes("prune", ...DRAIN_RISKS, "allow-local-volume-loss");
  const options = h("form", {}, h("details", {}, h("summary", {}, "For a cluster that is running"), flags));
  async function apply() {
    await draft.save();
    await startRun({ title: `Apply ${draft.get(["name"])}`, action: "apply", flags: flagsOf(new FormData(options)) });
  }
  return [
    verdict,
    quiet(
      "Ironkeel saves the file, checks the machines and shows its plan. No machine changes until you confirm that.",
    ),
    options,
    h("div", { class: "buttons" }, button("Save, check and plan", apply, { class: "primary" })),
  ];
}
