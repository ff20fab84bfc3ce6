// The overview's figures: machines, etcd, the VIP and the last backup.

import { h } from "../dom.js";
import { badge, count, quiet } from "../parts.js";

/** @param {string} title @param {string} figure @param {Child[]} children */
function tile(title, figure, ...children) {
  return h("section", { class: "card tile" }, h("h2", {}, title), h("p", { class: "figure" }, figure), children);
}

/** @param {Status} status @param {number | null | undefined} minutes Since the last backup. */
export function summary({ nodes, etcd, vip, localBackup }, minutes) {
  const having = (/** @type {string} */ role) => nodes.filter((node) => node.roles.includes(role));
  const member = (/** @type {Machine} */ { name, reachable, components }) => {
    if (!reachable || components.some((it) => it.name === "etcd" && it.unknown))
      return badge("warn", `${name} unknown`);
    if (!components.some((it) => it.name === "etcd" && it.healthy)) return badge("bad", `${name} down`);
    return name === etcd.leader ? badge("busy", `${name} leads`) : badge("plain", name);
  };
  const age = (/** @type {number} */ it) =>
    it < 1
      ? "Just now"
      : it < 120
        ? `${it} min ago`
        : it < 2880
          ? `${Math.floor(it / 60)} h ago`
          : `${Math.floor(it / 1440)} days ago`;
  const both = having("controller").filter((node) => node.roles.includes("worker")).length;
  const workers = count(having("worker").length, "worker") + (both > 0 ? `, ${both} with both roles` : "");
  return [
    tile(
      "Machines",
      `${nodes.filter((node) => node.healthy).length} of ${nodes.length} healthy`,
      quiet(`${count(having("controller").length, "control plane node")}, ${workers}`),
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
      ? tile("API VIP", vip.address, quiet(`Held by ${vip.holders.join(" and ") || "no machine that answers"}`))
      : tile("API VIP", "None", quiet("Kubeconfigs name one control plane node.")),
    localBackup
      ? tile(
          "Last backup",
          typeof minutes === "number" ? age(minutes) : "None yet",
          quiet(
            localBackup.lastCopy
              ? `The last copy outside the cluster is from ${new Date(localBackup.lastCopy * 1000).toLocaleDateString()}`
              : "No copy outside the cluster is known",
          ),
        )
      : tile("Last backup", "Unknown", quiet("No control plane node has reported")),
  ];
}
