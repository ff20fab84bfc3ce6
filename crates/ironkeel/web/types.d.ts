// What the server sends. Its Rust types have the meanings.

interface Finding {
  id?: string;
  severity: "error" | "warning";
  node?: string | null;
  message: string;
  cause?: string | null;
  fix?: string | null;
  log?: string[];
  consequences?: Finding[];
}

interface Digest {
  blocks: [string[], { text: string; diffs: string[] }[]][];
  remarks: string[];
  summary: string;
}

interface Machine {
  name: string;
  address: string;
  roles: string[];
  reachable: boolean;
  healthy: boolean;
  ready: boolean | null;
  cordon: string | null;
  maintenance: boolean;
  kubeletVersion: string | null;
  components: { name: string; healthy: boolean; unknown: boolean; error: string | null }[];
}

interface Status {
  name: string;
  healthy: boolean;
  installed: boolean | null;
  versions: { kubernetes: string | null; newestKubernetes: string | null };
  wantedVersions: { kubernetes: string };
  nodes: Machine[];
  etcd: {
    external: boolean;
    members: number;
    healthy: number;
    unknown: number;
    leader: string | null;
    failuresTolerated: number;
  };
  vip: { address: string; holders: string[] } | null;
  backup: { lastGood: number | null } | null;
  localBackup: { lastGood: number | null; lastCopy: number | null } | null;
  findings: Finding[];
}

interface Lifetime {
  name: string;
  node: string | null;
  share: number;
  left: string | null;
  overdue: boolean;
}

interface Overview {
  status: Status;
  labels: Record<string, Record<string, string>>;
  certificates: Lifetime[];
  leaving: { name: string; address: string }[];
  loadBalancers: LoadBalancer[] | null;
}

interface LoadBalancer {
  service: string;
  addresses: [string, string[] | null][];
}

interface Usage {
  ticks: number;
  idleTicks: number;
  memoryBytes: number;
  availableBytes: number;
}

interface PastRun {
  id: string;
  command: string;
  user: string;
  host: string;
  started: number;
  outcome: "unfinished" | "succeeded" | "failed";
  summary: string;
}

interface VersionReport {
  programs: { name: string; available: string[] | null }[];
  path: { key: string; version: string; reason: string }[];
  findings: Finding[];
}

interface BackupReport {
  backups: { taken: number; node: string; kind: string; location: string }[];
  files: string[];
  findings: Finding[];
}

interface Look {
  overview?: Overview;
  taken?: number;
  lock?: string | null;
  usage?: Record<string, Usage>;
  drift?: { plan?: Digest; refusals: Finding[] } | null;
  noFile?: boolean;
  invalid?: boolean;
  failure?: Finding[];
}

type Value = string | null | Value[] | { [key: string]: Value };
type Path = (string | number)[];

interface Version {
  text: string;
  base: string | null;
}

interface Kept {
  file: Version & { path: string };
  draft: Version;
}

interface Diagnostic {
  severity: "error" | "warning";
  line: number;
  message: string;
  hint: string;
  path: string | null;
}

interface Revision {
  text: string;
  values: Value;
  diagnostics: Diagnostic[];
  summary: string | null;
  notes: string[];
}

interface Stranger {
  mac: string;
  architecture: string;
  vendor: string;
  serial: string;
}

interface RunWish {
  title: string;
  action: "apply" | "reboot" | "patch" | "renew" | "rotate" | "backup" | "restore" | "shutdown" | "start";
  node?: string;
  nodes?: string[];
  script?: string;
  what?: string;
  pause?: string;
  stored?: string;
  file?: string;
  identity?: string;
  notes?: string[];
  passphrase?: string;
  flags?: string[];
  version?: Version;
}

type RunEvent = { at: number } & (
  | { event: "state"; node: string | null; phase: string; text: string }
  | { event: "step-started"; node: string | null; summary: string }
  | { event: "waiting"; node: string | null; subject: string; lastError: string; late: boolean }
  | { event: "boot"; node: string; stage: string; detail: string }
  | { event: "note"; text: string }
  | { event: "question"; text: string; name?: string | null }
  | { event: "edit"; diff: string }
  | { event: "finding"; finding: Finding }
  | { event: "plan"; plan: Digest }
  | { event: "answer"; yes: boolean }
  | { event: "done"; steps: number; seconds: number }
  | { event: "ended"; ok: boolean }
);

interface Run {
  id: number;
  title: string;
  active: boolean;
  stopped: boolean;
  repeatable: boolean;
  flags: string[];
  seconds: number;
  question: number | null;
  events: RunEvent[];
}

type Child = Node | string | false | null | undefined | Child[];
