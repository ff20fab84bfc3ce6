// Calls to the server. This file's own address holds the token, so theirs do too.

import { h, redraw } from "./dom.js";

export class Refusal extends Error {
  /** @param {Finding[]} findings */
  constructor(findings) {
    super(findings.map((it) => [it.message, it.cause, it.fix].filter(Boolean).join(": ")).join("; "));
    this.findings = findings;
  }
}

/** @param {unknown} error @returns {Finding[]} */
export function findingsOf(error) {
  return error instanceof Refusal ? error.findings : [{ severity: "error", message: String(error) }];
}

/** @param {string} message Empty while the server answers. */
function setOffline(message) {
  const banner = document.getElementById("offline");
  if (banner) redraw(banner, message, () => message && h("p", {}, message));
}

/**
 * A GET, or with a body a POST.
 * @template T @param {string} name @param {object} [body] @returns {Promise<T>}
 */
export async function call(name, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(new URL(`api/${name}`, import.meta.url), request).catch(() => null);
  if (response?.ok || response?.status === 422) {
    setOffline("");
    const answer = await response.json();
    if (!response.ok) throw new Refusal(answer.findings);
    return answer;
  }
  const message = response ? await response.text() : "Ironkeel does not answer. What is shown may be out of date.";
  setOffline(message);
  throw new Refusal([{ severity: "error", message }]);
}

/**
 * Repeats `work` for as long as `element` is on the page.
 * @param {Element} element @param {number} milliseconds @param {() => Promise<unknown>} work
 */
export function poll(element, milliseconds, work) {
  const again = async () => {
    if (!element.isConnected) return;
    await work().catch((error) => error instanceof Refusal || reportError(error));
    setTimeout(again, milliseconds);
  };
  queueMicrotask(again);
}

/** @param {RunWish} wish */
export async function startRun(wish) {
  await call("run", wish);
  location.hash = "#activity";
}

/** @param {unknown} error @param {string} id */
export function isRefusal(error, id) {
  return error instanceof Refusal && error.findings.some((it) => it.id === id);
}

/** @param {string} name @param {string} text */
export function download(name, text) {
  const url = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
