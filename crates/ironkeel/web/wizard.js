// The wizard's frame: its steps, the YAML beside them, and saving.

import { drainRisks, flagsOf, volumeRisk } from "./actions.js";
import { findingsOf, startRun } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { Draft } from "./draft.js";
import { Fields } from "./fields.js";
import { badge, button, checkbox, count, dialog, empty, findings, loading, quiet } from "./parts.js";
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
  const [panels, verdict, problems] = [h("div", { class: "card" }), h("div"), h("div")];
  const yaml = h("textarea", { id: "yaml", spellcheck: "false", wrap: "off", autocapitalize: "off" });
  const last = review(draft, verdict);
  let current = NAMES.find((name) => location.hash === `#design/${name}`) ?? "Cluster";
  let fields = new Fields(draft);
  /** @type {HTMLElement[]} */
  let sections = [];

  /** @param {string} name */
  function go(name) {
    current = name;
    history.replaceState(null, "", `#design/${name}`);
    // Other steps show the machines' names.
    update(true);
    panels.querySelector("h2")?.focus();
  }

  function build() {
    fields = new Fields(draft);
    sections = NAMES.map((name, index) => {
      const [back, next] = [NAMES[index - 1], NAMES[index + 1]];
      const moves = [
        back && button("Back", () => go(back)),
        next && button("Next", () => go(next), { class: "primary" }),
      ];
      const body =
        draft.revision.values === null && next ? quiet("Mend the YAML first.") : (STEPS[name]?.(fields) ?? last);
      return h("section", {}, h("h2", { tabindex: -1 }, name), body, h("div", { class: "buttons end" }, moves));
    });
    fill(panels, sections[NAMES.indexOf(current)]);
  }

  /** @param {boolean} reshaped */
  function update(reshaped) {
    const { text, diagnostics, summary } = draft.revision;
    if (reshaped) build();
    if (draft.isSettled && yaml.value !== text) yaml.value = text;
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

  yaml.addEventListener("input", () => draft.change({ text: yaml.value }, true).catch(() => {}));
  draft.onChange = update;
  update(true);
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
        yaml,
        problems,
      ),
    ),
  );
}

/** @param {Draft} draft @param {HTMLElement} verdict */
function review(draft, verdict) {
  const prune = checkbox("Remove the machines and add-ons that are no longer in the file", {
    name: "flag",
    value: "prune",
  });
  const options = h(
    "form",
    {},
    h("details", {}, h("summary", {}, "For a cluster that is running"), prune, drainRisks(), volumeRisk()),
  );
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
