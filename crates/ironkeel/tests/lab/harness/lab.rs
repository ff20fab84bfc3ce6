//! A lab that lasts as long as its guard, and the ways into it.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tempfile::TempDir;

use super::{Network, Run, items, text};

/// The address that `lab run` has.
pub const BRIDGE: &str = "198.51.100.1";
pub const VIP: &str = "198.51.100.10";
pub const API: &str = "https://198.51.100.10:6443";

/// Two clusters at once would starve each other on a small machine.
static TURN: Mutex<()> = Mutex::new(());

pub struct Lab {
    /// The executable under test.
    pub product: PathBuf,
    /// Every host's name and address, spares included.
    hosts: Vec<(String, String)>,
    root: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    /// Boots blank hosts. `options` are those of `lab up`.
    pub fn hosts(options: &str) -> Self {
        Self::made_by(super::product(), options)
    }

    /// Like [`Self::hosts`], with another build than that of the tests.
    pub fn made_by(product: PathBuf, options: &str) -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // /tmp may be in memory.
        let root = TempDir::with_prefix_in("ironkeel-test-", "/var/tmp").expect("a directory");
        let mut lab = Self { product, hosts: Vec::new(), root, _turn: turn };
        // Packed artifacts follow from their digests, so all labs share them.
        let (cache, parcels) =
            (lab.scratch("home/.cache/ironkeel"), concat!(env!("CARGO_TARGET_TMPDIR"), "/parcels"));
        fs::create_dir_all(&cache)
            .and_then(|()| fs::create_dir_all(parcels))
            .expect("a home directory");
        std::os::unix::fs::symlink(parcels, cache.join("parcels-1")).expect("a link");
        // With the caller's environment, since a first run fetches packages.
        Run::new(&lab.product)
            .words("lab up --hosts-only --dir")
            .arg(lab.dir())
            .words(options)
            .within(Duration::from_secs(1800))
            .ok();
        assert!(
            lab.file().contains("\n  mirror: "),
            "the lab has no mirror, and tests do not download from upstream: install micromamba"
        );
        let listed = lab.control("hosts -o json").ok().json();
        lab.hosts = items(&listed)
            .iter()
            .map(|host| (text(&host["name"]).to_owned(), text(&host["address"]).to_owned()))
            .collect();
        if options.contains("--pxe") {
            lab.share_debian();
        }
        lab
    }

    /// As on a machine that has never delivered anything.
    pub fn forget_parcels(&self) {
        let parcels = self.scratch("home/.cache/ironkeel/parcels-1");
        fs::remove_dir_all(parcels).expect("a link or a directory");
    }

    /// Gives the tests' own home folder what `boot build` has made in the caller's, and returns its folder.
    pub fn share_debian(&self) -> PathBuf {
        let build = Run::new(&self.product).words("boot build -o json -c").arg(self.cluster_file());
        let built = build.within(Duration::from_secs(1800)).ok().json();
        let folder = PathBuf::from(text(&built["systems"][0]["folder"]));
        let cache = self.scratch("home/.cache/ironkeel");
        let _ =
            std::os::unix::fs::symlink(folder.parent().expect("its parent"), cache.join("debian"));
        folder
    }

    /// Boots hosts, and installs the lab's own `cluster.yaml` on them.
    pub fn cluster(options: &str) -> Self {
        let lab = Self::hosts(options);
        lab.install();
        lab
    }

    pub fn dir(&self) -> PathBuf {
        self.scratch("lab")
    }

    /// A path for the test's own use, which goes with the lab.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// The hosts whose names start with `prefix`: `"cp"`, `"w"`, or `""` for all.
    pub fn names(&self, prefix: &str) -> Vec<&str> {
        let names = self.hosts.iter().map(|(name, _)| name.as_str());
        names.filter(|name| name.starts_with(prefix)).collect()
    }

    #[track_caller]
    pub fn address(&self, host: &str) -> &str {
        &self.hosts.iter().find(|(name, _)| name == host).expect("a host of this lab").1
    }

    /// The product, from an ordinary shell with a home folder of its own.
    pub fn ironkeel(&self, words: &str) -> Run {
        Run::new(&self.product)
            .bare_env()
            .env("HOME", self.scratch("home"))
            .env("IRONKEEL_CONFIG", self.cluster_file())
            .words(words)
    }

    /// A lab command, such as `power cp1 off`.
    pub fn control(&self, words: &str) -> Run {
        self.ironkeel("lab --dir").arg(self.dir()).words(words)
    }

    /// A command on the lab's network, with the kubeconfig that was last fetched.
    pub fn on_network(&self, words: &str) -> Run {
        self.control("run --").env("IRONKEEL_LAB_KEEP_KUBECONFIG", "1").words(words)
    }

    /// The product on the lab's network, where its boot server must be.
    pub fn served(&self, words: &str) -> Run {
        self.on_network("").arg(&self.product).words(words)
    }

    /// Like [`Self::on_network`], from the address of `host`, which the nodes' firewalls let in.
    pub fn as_member(&self, host: &str, words: &str) -> Run {
        let namespace = format!("--net={}", self.network_of(host).0.display());
        self.on_network("nsenter").arg(namespace).words(words)
    }

    pub fn last_run_log(&self) -> String {
        let logs =
            std::fs::read_dir(self.scratch("home/.local/state/ironkeel/logs/lab")).expect("logs");
        let newest = logs.flatten().map(|it| it.path()).max().expect("a log");
        std::fs::read_to_string(newest).expect("a log")
    }

    pub fn kubectl(&self, words: &str) -> Run {
        self.on_network("kubectl --request-timeout=20s").words(words)
    }

    /// A command as root on a host, without SSH.
    pub fn exec(&self, host: &str, words: &str) -> Run {
        self.control("exec").arg(host).arg("--").words(words)
    }

    /// The network that [`BRIDGE`] is on.
    pub fn network(&self) -> Network {
        Network(self.dir().join("state/ironkeel-lab.netns"))
    }

    /// A host's network, for witnesses that the host lacks.
    pub fn network_of(&self, host: &str) -> Network {
        let namespace = self.exec(host, "readlink /proc/1/ns/net").out();
        let processes =
            std::fs::read_dir("/proc").expect("/proc").flatten().map(|entry| entry.path());
        // Its init is the one process that is sure to stay.
        let is_init = |process: &PathBuf| {
            std::fs::read_to_string(process.join("comm")).is_ok_and(|name| name == "systemd\n")
                && std::fs::read(process.join("cmdline"))
                    .is_ok_and(|line| line.starts_with(b"/sbin/init"))
        };
        let mut links = processes.filter(is_init).map(|process| process.join("ns/net"));
        links
            .find(|link| link.read_link().is_ok_and(|target| target.as_os_str() == &*namespace))
            .map(Network)
            .expect("the host's init")
    }

    /// A shell script on a host, which stops at the first error.
    pub fn sh(&self, host: &str, script: &str) -> Run {
        self.exec(host, "sh -ec").arg(script)
    }

    /// The same on each of these hosts, where it must succeed.
    #[track_caller]
    pub fn sh_on(&self, hosts: &[&str], script: &str) {
        for host in hosts {
            self.sh(host, script).ok();
        }
    }

    #[track_caller]
    pub fn read(&self, host: &str, path: &str) -> String {
        self.exec(host, "cat").arg(path).ok().stdout
    }

    #[track_caller]
    pub fn write(&self, host: &str, path: &str, content: &str) {
        let script = format!("mkdir -p \"$(dirname '{path}')\"; cat >'{path}'");
        self.sh(host, &script).input(content).ok();
    }

    /// Copies a host's file to a scratch path, for a witness on this machine.
    #[track_caller]
    pub fn fetch(&self, host: &str, path: &str) -> String {
        let copy = self.scratch(&format!("{host}{}", path.replace('/', "-")));
        fs::write(&copy, self.read(host, path)).expect("room for a copy");
        copy.display().to_string()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let failing = std::thread::panicking();
        if failing && !self.hosts.is_empty() && self.cluster_file().exists() {
            eprintln!("The cluster at the end:\n{}", self.ironkeel("status").run());
        }
        if let (true, Ok(console)) =
            (failing, fs::read(self.dir().join("state/hosts/pxe1/console.log")))
        {
            let end = String::from_utf8_lossy(&console[console.len().saturating_sub(3000)..]);
            eprintln!("The console of pxe1 ends with:\n{}", end.replace('\x1b', ""));
        }
        let down = self.control("down").run();
        if down.code != Some(0) {
            // Mounts may be left in it.
            self.root.disable_cleanup(true);
            eprintln!("{down}");
            assert!(failing, "the lab did not go down");
        }
    }
}
