// What several pages show.

import { call, download, findingsOf } from "./api.js";
import { labelOf, withControls } from "./controls.js";
import { fill, h, newId } from "./dom.js";

/** @param {"good" | "warn" | "bad" | "busy" | "plain"} tone @param {string} text */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return h("section", { class: "card" }, h("h2", {}, title), children);
}

/** @param {Child[]} children */
export function quiet(...children) {
  return h("p", { class: "quiet" }, children);
}

/** @param {string} text */
export function loading(text) {
  return h("p", { class: "quiet loading", role: "status" }, text);
}

/** A page with nothing to show yet. @param {string} title @param {Child[]} children */
export function empty(title, ...children) {
  return h("div", { class: "empty" }, h("h1", {}, title), children);
}

/** @param {string} href @param {string} text */
export function linkButton(href, text) {
  return h("a", { class: "button primary", href }, text);
}

/**
 * It ignores clicks while its work goes on. A failure is shown in a dialog.
 * @param {string} text @param {() => unknown} work @param {Record<string, string | boolean>} [attributes]
 */
export function button(text, work, attributes) {
  const element = h("button", { type: "button", "data-key": attributes?.["aria-label"] ?? text, ...attributes }, text);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      dialog("That did not work", findings(findingsOf(error)));
    }
    element.ariaBusy = null;
  });
  return element;
}

export function kubeconfigButton(style = "") {
  const work = async () => download("kubeconfig", /** @type {{text: string}} */ (await call("kubeconfig", {})).text);
  return button("Download kubeconfig", work, { class: style });
}

/**
 * With `submit` it is a form, which stays open with the reason if that fails.
 * @param {string} title @param {Child} body @param {[string, (form: FormData) => Promise<unknown>]} [submit]
 */
export function dialog(title, body, submit) {
  const [id, trouble] = [newId(), h("div", { role: "alert" })];
  const go = submit && h("button", { class: "primary" }, submit[0]);
  const close = h("button", { type: "button", click: () => element.close() }, submit ? "Cancel" : "Close");
  const form = h("form", {}, h("h2", { id }, title), body, trouble, h("div", { class: "buttons end" }, close, go));
  /** @type {HTMLDialogElement} */
  const element = h("dialog", { "aria-labelledby": id, close: () => element.remove() }, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!submit || !go || go.ariaBusy) return;
    go.ariaBusy = "true";
    try {
      await submit[1](new FormData(form));
      element.close();
    } catch (error) {
      fill(trouble, findings(findingsOf(error)));
    }
    go.ariaBusy = null;
  });
  document.body.append(element);
  element.showModal();
  return element;
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] @param {HTMLElement} [errors] */
export function field(label, control, hint, errors) {
  const help = hint ? h("small", { id: newId() }, hint) : undefined;
  control.id = newId();
  if (help || errors) control.setAttribute("aria-describedby", [errors?.id, help?.id].filter(Boolean).join(" "));
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, errors, help);
}

/** @param {string} label @param {Parameters<typeof h>[1]} attributes */
export function checkbox(label, attributes) {
  return h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), label);
}

/** Checkboxes, which `flagsOf` reads. @param {string[]} flags */
export function flagBoxes(...flags) {
  return flags.map((flag) => checkbox(labelOf(flag) ?? flag, { name: "flag", value: flag }));
}

/** What a drain may cost. */
export const DRAIN_RISKS = ["allow-bare-pod-loss", "allow-emptydir-loss", "allow-unreplaced-pods"];

/** @param {FormData} form */
export function flagsOf(form) {
  return form.getAll("flag").map(String);
}

/** A field's text, if it has any. @param {FormData} form @param {string} name */
export function typed(form, name) {
  return String(form.get(name) ?? "").trim() || undefined;
}

/** @param {string} name @param {[string, string][]} choices Each value with its text. */
export function select(name, choices) {
  const option = (/** @type {[string, string]} */ [value, text]) => Object.assign(h("option", {}, text), { value });
  return h("select", { name }, choices.map(option));
}

/** @param {string[]} columns @param {HTMLElement} body @param {string} id */
export function table(columns, body, id) {
  const heads = columns.map((name) => h("th", { scope: "col" }, name));
  return h("table", { id }, h("thead", {}, h("tr", {}, heads)), body);
}

/** Long text that scrolls. @param {string} label @param {string} text */
export function logPane(label, text) {
  return h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": label }, text);
}

/** @param {number} seconds Since 1970. */
export function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString();
}

/**
 * A place for what the server takes a while to say, or for why it cannot.
 * @template T @param {string} waiting @param {Promise<T>} answer @param {(answer: T) => Child} draw
 */
export function later(waiting, answer, draw) {
  const place = h("div", { class: "stack" }, loading(waiting));
  answer.then(
    (it) => fill(place, draw(it)),
    (error) => fill(place, findings(findingsOf(error))),
  );
  return place;
}

/** Text as the commands print it: code stands in backticks, and a command to paste is indented. @param {string} text */
export function prose(text) {
  const inline = (/** @type {string} */ part) =>
    part.split(/`([^`\n]*)`/).map((it, index) => (index % 2 ? (it ? h("code", {}, it) : "an empty value") : it));
  return withControls(text)
    .split(/((?:\n {2}.*)+)\n?/)
    .map((part, index) => (index % 2 ? h("pre", {}, part.replaceAll("\n  ", "\n").trim()) : inline(part)));
}

/** @param {Finding[]} all */
export function findings(all) {
  return all.length > 0 && h("ul", { class: "findings" }, all.map(finding));
}

/** @param {Finding} it */
function finding(it) {
  const row = (/** @type {string} */ name, /** @type {Child} */ body) => body && [h("dt", {}, name), h("dd", {}, body)];
  const follow = it.consequences ?? [];
  const consequences =
    follow.length > 0 &&
    h(
      "details",
      // That the API is down, or etcd has no quorum, may be told only here.
      { open: it.severity === "error" },
      h("summary", { "data-key": it.message }, count(follow.length, "consequence")),
      h(
        "ul",
        {},
        follow.map((each) => h("li", {}, prose(each.message))),
      ),
    );
  const rows = [
    row("Cause", it.cause && prose(it.cause)),
    row("Log", it.log && h("pre", {}, it.log.join("\n"))),
    row("Fix", it.fix && prose(it.fix)),
    row("Also", consequences),
  ];
  return h(
    "li",
    { class: `finding ${it.severity}` },
    h("p", {}, badge(it.severity === "error" ? "bad" : "warn", it.severity), h("strong", {}, prose(it.message))),
    rows.some(Boolean) && h("dl", {}, rows),
  );
}
