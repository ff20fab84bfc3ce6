// The page's controls, for the flags and variables that the commands' messages name.

/** By flag, the label of its checkbox. @type {Record<string, string>} */
const LABELS = {
  prune: "Remove what is no longer in the file",
  reboot: "Reboot even if the OS does not ask for it",
  "allow-bare-pod-loss": "Delete pods that no controller recreates",
  "allow-emptydir-loss": "Delete the data in emptyDir volumes",
  "allow-unreplaced-pods": "Evict pods that the API refuses to recreate",
  "allow-local-volume-loss": "Give up local PersistentVolumes",
  "allow-downtime": "Go on if the cluster cannot spare the node",
  "allow-addon-data-loss": "Delete a removed add-on's data",
  "allow-rescue": "Restart hosted servers into their rescue system",
  "allow-containerd-skip": "Skip minor versions of containerd",
  "allow-stale-pods": "Leave pods running with the old credentials",
  "allow-no-backup": "Go on without a backup",
};
const FLAG = /`(?:ironkeel )?(?:apply )?--([a-z-]+)(?: ([a-z-]+))?`/g;
/** @type {[RegExp, string][]} */
const PHRASES = [
  [/^make a key with .*IRONKEEL_BACKUP_PASSPHRASE$/, "enter a passphrase under “Back up”, or set `backup.recipients`"],
  [/IRONKEEL_BACKUP_PASSPHRASE is not set/, "“Passphrase” is empty"],
  [/no `--identity` is given/, "“Key file” is empty"],
  [/, and confirm it or pass --yes/, ", and confirm it"],
  [/without `--pause-after`/, "with no pause"],
  [/`ironkeel kubeconfig( --merge)?`/g, "“Download kubeconfig”"],
  [/`ironkeel start`/g, "“Start” on the overview"],
  [/\bThe same command goes\b/g, "Running it again goes"],
  [/\bthe same command goes\b/g, "running it again goes"],
  [/\bthe same command again\b/g, "this again"],
];

/** @param {string} flag As `NAME` or `NAME=VALUE`. */
export function labelOf(flag) {
  return flag.startsWith("skip-check=") ? `Skip the check ${flag.split("=")[1]}` : LABELS[flag];
}

/** @param {string} name @param {string | undefined} value */
function flagOf(name, value) {
  return value ? `${name}=${value}` : name;
}

/** The flags with a checkbox that a message names. @param {string} text */
export function flagsIn(text) {
  return [...text.matchAll(FLAG)].map(([, name = "", value]) => flagOf(name, value)).filter(labelOf);
}

/** A command's message, as it holds for the page. @param {string} text */
export function withControls(text) {
  const named = text.replaceAll(FLAG, (whole, name, value) => {
    const label = labelOf(flagOf(name, value));
    return label ? `“${label}”` : whole;
  });
  return PHRASES.reduce((now, [phrase, words]) => now.replace(phrase, words), named).replaceAll(
    /\b(?:pass|add|use) “/g,
    "tick “",
  );
}
