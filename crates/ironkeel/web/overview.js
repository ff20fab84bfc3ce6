// The cluster at a glance.

import { clusterActions } from "./actions.js";
import { call, poll, startRun } from "./api.js";
import { h, redraw } from "./dom.js";
import { machineTable } from "./machines.js";
import { badge, button, card, count, empty, findings, linkButton, loading, plan, prose, quiet } from "./parts.js";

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
    redraw(page, look?.overview ? "board" : look, () => (look?.overview ? board.element : placeholder(look)));
  });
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
      quiet("No machine is asked until they are mended."),
      linkButton("#design", "Show them"),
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
  const machines = machineTable();
  const element = h(
    "div",
    { class: "stack" },
    h("div", { class: "head" }, h("div", {}, verdict, taken), actions),
    notice,
    tiles,
    found,
    machines.element,
    h("div", { class: "halves" }, card("Certificates", lifetimes), card("Drift from the file", drift)),
  );
  /** @param {Look} look @param {Overview} overview */
  function update(look, overview) {
    const { status, certificates } = overview;
    // `doctor` folds what `status` finds under its causes. It may have looked a moment later.
    const shown = look.diagnosis?.length ? look.diagnosis : status.findings;
    const isWell = status.healthy && shown.every((it) => it.severity !== "error");
    redraw(verdict, [status.name, status.installed, isWell], () => [
      h("h1", {}, status.name),
      !status.installed
        ? badge("plain", status.installed === null ? "Unknown" : "Not installed")
        : isWell
          ? badge("good", "Healthy")
          : badge("bad", "Not healthy"),
    ]);
    taken.textContent = `${version(status)} · as of ${new Date((look.taken ?? 0) * 1000).toLocaleTimeString()}`;
    redraw(actions, [status.installed, status.wantedVersions], () => clusterActions(status));
    redraw(
      notice,
      look.lock,
      () => look.lock && h("p", { class: "notice" }, prose(`A run holds the cluster's lock: ${look.lock}`)),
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
  return { element, update };
}

/** What runs, and beside it what the file wants if that differs. @param {Status} status */
function version({ versions: { kubernetes: oldest, newestKubernetes: newest }, wantedVersions }) {
  const wanted = wantedVersions.kubernetes;
  if (!oldest) return `The file has Kubernetes ${wanted}`;
  const runs = oldest === newest ? oldest : `${oldest} to ${newest}`;
  return runs === wanted ? `Kubernetes ${runs}` : `Kubernetes ${runs} (the file has ${wanted})`;
}

/** @param {string} title @param {string} figure @param {Child[]} children */
function tile(title, figure, ...children) {
  return h("section", { class: "card tile" }, h("h2", {}, title), h("p", { class: "figure" }, figure), children);
}

/** @param {Status} status @param {number | null | undefined} minutes Since the last backup. */
function summary({ nodes, etcd, vip, localBackup }, minutes) {
  const having = (/** @type {string} */ role) => nodes.filter((node) => node.roles.includes(role));
  const member = (/** @type {Machine} */ { name, reachable, components }) => {
    if (!reachable || components.some((it) => it.name === "etcd" && it.unknown))
      return badge("warn", `${name} unknown`);
    if (!components.some((it) => it.name === "etcd" && it.healthy)) return badge("bad", `${name} down`);
    return name === etcd.leader ? badge("busy", `${name} leads`) : badge("plain", name);
  };
  const age = (/** @type {number} */ it) =>
    it < 120 ? `${it} min ago` : it < 2880 ? `${Math.floor(it / 60)} h ago` : `${Math.floor(it / 1440)} days ago`;
  return [
    tile(
      "Machines",
      `${nodes.filter((node) => node.healthy).length} of ${nodes.length} healthy`,
      quiet(`${count(having("controller").length, "controller")}, ${count(having("worker").length, "worker")}`),
    ),
    etcd.external
      ? tile("etcd", "External", quiet("It is not Ironkeel's to watch."))
      : tile(
          "etcd",
          etcd.leader || etcd.unknown === 0 ? `${etcd.healthy} of ${count(etcd.members, "member")}` : "Unknown",
          quiet(etcd.leader ? `Survives ${count(etcd.failuresTolerated, "more failure")}` : "No leader is known"),
          h("p", { class: "chips" }, having("etcd").map(member)),
        ),
    vip
      ? tile(
          "Floating address",
          vip.address,
          quiet(`Held by ${vip.holders.join(" and ") || "no machine that answers"}`),
        )
      : tile("Floating address", "None", quiet("Kubeconfigs name one controller.")),
    localBackup
      ? tile(
          "Last backup",
          typeof minutes === "number" ? age(minutes) : "None yet",
          quiet(
            localBackup.lastCopy
              ? `The last to leave the controllers is of ${new Date(localBackup.lastCopy * 1000).toLocaleDateString()}`
              : "None is known to have left the controllers",
          ),
        )
      : tile("Last backup", "Unknown", quiet("No controller has reported")),
  ];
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
