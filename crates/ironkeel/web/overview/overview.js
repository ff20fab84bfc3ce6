// The cluster at a glance.

import { call, poll, startRun } from "../api.js";
import { h, redraw } from "../dom.js";
import {
  badge,
  button,
  card,
  empty,
  findings,
  kubeconfigButton,
  linkButton,
  loading,
  prose,
  quiet,
  table,
} from "../parts.js";
import { plan } from "../plan.js";
import { add, remove, upgrade } from "./changes.js";
import { machineTable } from "./machines.js";
import { summary } from "./tiles.js";
import { backUp, patch, restore, rotate, start } from "./upkeep.js";
import { recordUsage } from "./usage.js";

/** A reading comes every 3 s, unless a machine or the server has stopped answering. */
const STALE_MILLISECONDS = 8000;
const DURING_A_RUN = ". It may be the cause of the findings below, so let it end before you apply a fix.";

export function overviewPage() {
  const [page, board] = [h("div"), dashboard()];
  let serial = 0;
  redraw(page, null, () => placeholder(null));
  poll(page, 1000, async () => {
    /** @type {{serial: number, look?: Look | null}} */
    const news = await call(`overview?after=${serial}`);
    serial = news.serial;
    const look = news.look;
    if (look === undefined) return;
    if (look?.overview) board.update(look, look.overview);
    else board.forget();
    redraw(page, look?.overview ? "board" : look, () => (look?.overview ? board.element : placeholder(look)));
  });
  // The call above may hang.
  poll(page, 1000, async () => board.judge());
  return page;
}

/** @param {Look | null} look */
function placeholder(look) {
  if (look?.noFile) {
    return empty(
      "There is no cluster yet",
      quiet("Describe your machines, and Ironkeel does the rest."),
      linkButton("#design", "Design a cluster"),
    );
  } else if (look?.invalid) {
    return empty(
      "The file has errors",
      quiet("No machine is asked until they are fixed."),
      linkButton("#design/Review", "Show them"),
    );
  } else if (look?.failure) {
    return empty("The cluster cannot be shown", findings(look.failure));
  }
  return empty("Overview", loading("Asking the machines…"));
}

function dashboard() {
  const [verdict, taken] = [h("div", { class: "title", role: "status" }), quiet()];
  const [actions, tiles] = [h("div", { class: "buttons" }), h("div", { class: "tiles" })];
  const [notice, found, lifetimes, drift] = [
    h("div"),
    h("div", { id: "findings" }),
    h("div"),
    h("div", { id: "drift" }),
  ];
  const [leaving, services] = [h("div", { id: "leaving", class: "stack" }), h("div")];
  const machines = machineTable();
  const element = h(
    "div",
    { class: "stack" },
    h("div", {}, verdict, taken),
    notice,
    found,
    leaving,
    actions,
    tiles,
    machines.element,
    services,
    h("div", { class: "halves" }, card("Certificates", lifetimes), card("Drift from the file", drift)),
  );
  /** @type {{status: Status, taken: number, arrived: number} | undefined} */
  let latest;
  function judge() {
    if (!latest) return;
    const { name, installed, healthy } = latest.status;
    const isStale = Date.now() - latest.arrived > STALE_MILLISECONDS;
    /** @type {Parameters<typeof badge>} */
    let state = healthy ? ["good", "Healthy"] : ["bad", "Not healthy"];
    if (!installed) state = ["plain", installed === null ? "Unknown" : "Not installed"];
    else if (healthy && isStale) state = ["warn", "Unknown"];
    redraw(verdict, [name, state], () => [h("h1", {}, name), badge(...state)]);
    const time = new Date(latest.taken * 1000).toLocaleTimeString();
    taken.textContent = `${version(latest.status)} · as of ${time}${isStale ? ", and the next reading is late" : ""}`;
  }
  /** @param {Look} look @param {Overview} overview */
  function update(look, overview) {
    const { status, certificates } = overview;
    const shown = status.findings;
    latest = { status, taken: look.taken ?? 0, arrived: Date.now() };
    judge();
    redraw(
      actions,
      [status.installed, status.wantedVersions, status.nodes.map((it) => [it.name, it.maintenance])],
      () => clusterActions(status),
    );
    redraw(leaving, overview.leaving, () => overview.leaving.map(unfinishedRemoval));
    redraw(services, [overview.loadBalancers], () => loadBalancers(overview.loadBalancers ?? []));
    recordUsage(look, status.nodes);
    redraw(
      notice,
      look.lock,
      () =>
        look.lock && h("p", { class: "notice" }, prose(`A run holds the cluster's lock: ${look.lock}`), DURING_A_RUN),
    );
    const { backup, localBackup } = status;
    const last = Math.max(backup?.lastGood ?? 0, localBackup?.lastGood ?? 0, localBackup?.lastCopy ?? 0);
    const ago = last ? Math.max(0, Math.floor(((look.taken ?? 0) - last) / 60)) : null;
    redraw(
      tiles,
      [status.nodes, status.etcd, status.vip, ago, localBackup],
      () => status.installed && summary(status, ago),
    );
    redraw(found, shown, () => shown.length > 0 && card("Findings", findings(shown)));
    machines.update(overview);
    const bars = certificates.map((it) => ({ ...it, share: Math.round(it.share * 100) }));
    redraw(lifetimes, bars, () => (bars.length > 0 ? barChart(bars) : quiet("None is known.")));
    redraw(drift, [look.drift, look.lock, status.installed, status.healthy], () => difference(look, status));
  }
  return { element, update, judge, forget: () => machines.update(undefined) };
}

/** @param {Status} status */
function clusterActions({ installed, name, wantedVersions, nodes }) {
  if (!installed) {
    // Machines that are off may hold a cluster, and wiped ones may have held one.
    return [
      button("Check and plan", () => startRun({ title: `Install ${name}`, action: "apply" }), {
        class: installed === false && "primary",
      }),
      installed === null && button("Start", start),
      button("Restore", restore),
    ];
  }
  return [
    button("Upgrade", () => upgrade(wantedVersions.kubernetes)),
    button("Add machines", add),
    button("Patch machines", () => patch(nodes)),
    button("Back up", backUp),
    button("Restore", restore),
    button("Renew certificates", () => startRun({ title: "Renew certificates", action: "renew" })),
    button("Rotate keys", rotate),
    button("Shut down", () => startRun({ title: `Shut down ${name}`, action: "shutdown" })),
    button("Start", start),
    kubeconfigButton(),
  ];
}

/** @param {Overview["leaving"][0]} machine */
function unfinishedRemoval({ name, address }) {
  const text = `${name} (${address}) is no longer in the file, and is still a member of the cluster.`;
  const finish = button("Finish its removal", () => remove(name), { "aria-label": `Finish the removal of ${name}` });
  return h("div", { class: "notice head" }, text, finish);
}

/** @param {LoadBalancer[]} all */
function loadBalancers(all) {
  const row = (/** @type {LoadBalancer} */ { service, addresses }) => {
    const cells = [
      addresses.map(([address]) => address).join(", ") || "Pending",
      addresses.map(([, nodes]) => (nodes ? nodes.join(" and ") || "No node" : "Unknown")).join(", "),
    ];
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, service),
      cells.map((cell) => h("td", {}, cell)),
    );
  };
  const columns = ["Service", "Address", "Announced by"];
  return all.length > 0 && card("LoadBalancers", table(columns, h("tbody", {}, all.map(row)), "load-balancers"));
}

/** What runs, and beside it what the file wants if that differs. @param {Status} status */
function version({ versions: { kubernetes: oldest, newestKubernetes: newest }, wantedVersions }) {
  const wanted = wantedVersions.kubernetes;
  if (!oldest) return `The file has Kubernetes ${wanted}`;
  const runs = oldest === newest ? oldest : `${oldest} to ${newest}`;
  return runs === wanted ? `Kubernetes ${runs}` : `Kubernetes ${runs} (the file has ${wanted})`;
}

/** The CAs and the leaves with least life left, and the rest on request. @param {Lifetime[]} all */
function barChart(all) {
  const leaves = all.filter((it) => it.node).sort((a, b) => a.share - b.share);
  const [first, rest] = [[...all.filter((it) => !it.node), ...leaves.slice(0, 2)], leaves.slice(2)];
  const list = (/** @type {Lifetime[]} */ some) => h("ul", { class: "bars" }, some.map(bar));
  const summary = h("summary", { class: "quiet", "data-key": "leaves" }, `${rest.length} more kinds`);
  return [list(first), rest.length > 0 && h("details", {}, summary, list(rest))];
}

/** @param {Lifetime} it Its share is in percent. */
function bar({ name, node, share, left, overdue }) {
  return h(
    "li",
    { class: overdue && "overdue" },
    h("span", {}, name, node && h("span", { class: "quiet" }, ` on ${node}`)),
    h("progress", { max: 100, value: share, "aria-label": `Life left of ${name}` }),
    h("span", {}, left ? `${left} left` : "Expired"),
  );
}

/** @param {Look} look @param {Status} status */
function difference({ drift, lock }, { installed, name, healthy }) {
  if (installed === null) return quiet("It is unknown: some machines do not answer, and may hold a cluster.");
  if (!installed) return quiet("Nothing is installed.");
  if (!drift)
    return lock ? quiet("It is compared once the run has ended.") : loading("Comparing the machines with the file…");
  if (!drift.plan || drift.refusals.length > 0) return findings(drift.refusals);
  if (!healthy && drift.plan.blocks.length === 0) return quiet("None on the machines that answer.");
  const apply = () => startRun({ title: `Apply ${name}`, action: "apply" });
  return [
    plan(drift.plan),
    drift.plan.blocks.length > 0 && h("div", { class: "buttons" }, button("Review and apply", apply)),
  ];
}
