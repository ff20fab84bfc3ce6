// The wizard's questions. What is valid, the server says.

import { h, keyed } from "../dom.js";
import { button, prose, quiet } from "../parts.js";
import { adopt, discover, paste } from "./sources.js";

/** @typedef {import("./fields.js").Fields} Fields */

/** @param {Child[]} children */
const grid = (...children) => h("div", { class: "grid" }, children);

/** @param {Fields} fields @param {(path: Path, name: string) => Child} draw */
function eachMachine({ draft }, draw) {
  return draft.list(["nodes"]).map((_, index) => {
    const name = String(draft.get(["nodes", index, "name"]) || `machine ${index + 1}`);
    return h("div", { class: "machine", role: "group", "aria-label": name }, draw(["nodes", index], name));
  });
}

/** @param {Fields} f */
function cluster(f) {
  return [
    f.draft.list(["nodes"]).length === 0 &&
      h(
        "div",
        { class: "buttons" },
        button("Adopt a kubeadm cluster", () => adopt(f.draft)),
      ),
    grid(
      f.text("Cluster name", ["name"], { required: true, hint: "Lower-case letters, digits and dashes." }),
      f.text("Kubernetes version", ["kubernetes", "version"], { required: true, hint: "In full, as in 1.34.3." }),
    ),
    f.text("Mirror", ["artifacts", "mirror"], {
      placeholder: "Upstream's own downloads",
      hint: "A URL, a directory or an air-gap bundle.",
    }),
    h("h3", {}, "How to log in"),
    quiet("What is left empty comes from your SSH config."),
    grid(
      f.text("SSH user", ["ssh", "user"], { hint: "Root, or a user with sudo." }),
      f.text("Private key file", ["ssh", "key"]),
      f.text("Jump hosts", ["ssh", "jump"], { kind: "list" }),
      f.text("SSH config file", ["ssh", "configFile"]),
    ),
  ];
}

/** @param {Fields} f */
function machines(f) {
  const { draft } = f;
  async function add() {
    let index = 0;
    await draft.change(() => {
      index = draft.list(["nodes"]).length;
      return { edits: [[["nodes", index], { name: "", address: "", roles: [index > 0 ? "worker" : "controller"] }]] };
    });
    keyed(`nodes.${index}.name`)?.focus();
  }
  /** @param {Path} at */
  async function remove(at) {
    draft.touched.clear();
    await draft.change(() => ({ edits: [[at, null]] }));
    keyed("Add a machine")?.focus();
  }
  const rows = eachMachine(f, (at, name) => [
    grid(
      f.text("Name", [...at, "name"], { required: true }),
      f.text("Address", [...at, "address"], { required: true }),
      f.text("Labels", [...at, "labels"], { kind: "pairs", placeholder: "rack=a, disk=ssd" }),
    ),
    h(
      "div",
      { class: "head" },
      f.several("Roles", [...at, "roles"], ["controller", "worker", "etcd"]),
      button("Remove", () => remove(at), {
        class: "link danger",
        "aria-label": `Remove ${name}`,
      }),
    ),
    f.slot(at),
  ]);
  return [
    quiet(
      "Three control plane nodes survive the loss of one. They hold etcd too, unless you give that role to others.",
    ),
    rows,
    f.slot(["nodes"]),
    h(
      "div",
      { class: "buttons" },
      button("Add a machine", add),
      button("Paste or import", () => paste(draft)),
      button("Discover", () => discover(draft)),
    ),
    draft.revision.notes.map((note) => h("p", { class: "notice", role: "status" }, prose(`Note: ${note}`))),
  ];
}

/** @param {Fields} f */
function network(f) {
  return [
    f.text("API VIP", ["api", "vip"], {
      hint: "A free address on the control plane nodes' network. It follows a ready API server.",
    }),
    quiet("The CIDRs cannot change once the cluster is installed."),
    grid(
      f.text("Pod CIDR", ["network", "podSubnet"], { kind: "list", placeholder: "10.244.0.0/16" }),
      f.text("Service CIDR", ["network", "serviceSubnet"], { kind: "list", placeholder: "10.96.0.0/16" }),
    ),
    f.text("LoadBalancer addresses", ["loadBalancer", "addresses"], {
      kind: "list",
      placeholder: "203.0.113.200-203.0.113.219",
      hint: "Free addresses, ranges or CIDRs on the machines' network, for Services of type LoadBalancer.",
    }),
    f.choice("Pod network", ["network", "backend"], {
      "": "Default (vxlan)",
      vxlan: "vxlan: works across routers",
      "host-gw": "host-gw: all machines on one network",
      wireguard: "wireguard: encrypted between machines",
      none: "none: my own plugin, as an add-on",
    }),
  ];
}

/** @param {Fields} f */
function system(f) {
  const profile = ["boot", "profiles", 0];
  const within = { path: profile, name: "default" };
  const vendors = { flatcar: "Flatcar", fcos: "Fedora CoreOS" };
  const disks = eachMachine(f, (at, name) => [
    h("strong", {}, name),
    grid(
      f.text("MAC addresses", [...at, "mac"], { kind: "list" }),
      f.text("Disk serial", [...at, "disk", "serial"]),
      f.text("Disk size", [...at, "disk", "size"], { placeholder: "480GB, or <1TB" }),
    ),
    f.flag("Erase that disk although it holds data", [...at, "disk", "erase"]),
    f.slot([...at, "disk"]),
  ]);
  return [
    quiet("Skip this if every machine runs Linux already. One that is given a disk here gets its OS over the network."),
    grid(
      f.choice(
        "System",
        [...profile, "os"],
        { "": "None", debian: "Debian", ...vendors, "cloud-init": "My own cloud-init image" },
        { within: { ...within, isDefining: true } },
      ),
      f.text("Release", [...profile, "version"], { within, hint: "Of Flatcar or Fedora CoreOS." }),
      f.text("Image file", [...profile, "image", "file"], { within, hint: "For cloud-init: a whole raw disk." }),
      f.choice(
        "Live system",
        [...profile, "live"],
        { "": "None", debian: "Debian", ...vendors, rescue: "A rescue system that I start" },
        { within, hint: "For cloud-init: what writes it." },
      ),
    ),
    f.slot(["boot", "profiles"]),
    h("h3", {}, "Network boot"),
    grid(
      f.text("Interface of this machine", ["boot", "interface"], { placeholder: "eth1" }),
      f.choice("DHCP", ["boot", "dhcp"], {
        "": "Default (proxy)",
        proxy: "Beside the site's server",
        server: "Ironkeel gives addresses",
        off: "Off",
      }),
      f.text("Public key files", ["boot", "keys"], { kind: "list", placeholder: "~/.ssh/id_ed25519.pub" }),
      f.text("Gateway", ["boot", "link", "gateway"]),
      f.text("Prefix length", ["boot", "link", "prefix"], { placeholder: "24" }),
      f.text("DNS servers", ["boot", "link", "resolvers"], { kind: "list" }),
    ),
    f.slot(["boot"]),
    disks.length > 0 && h("h3", {}, "Disks"),
    disks,
  ];
}

/** @type {Record<string, (fields: Fields) => Child>} */
export const STEPS = { Cluster: cluster, Machines: machines, Network: network, OS: system };
