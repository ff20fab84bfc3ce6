//! `power` against the Redfish emulator of sushy-tools and against `ipmi_sim`, on loopback.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;

use ironkeel_boot::power::Switch;
use ironkeel_core::base::secret::Secret;
use tempfile::TempDir;

use super::tool;
use crate::harness::{IRONKEEL, PATIENCE, Run, eventually};

pub const PASSWORD: &str = "pass-word";
/// Of that password, by bcrypt.
const HASH: &str = "$2b$04$chDmadEHFiIKL/mosj0r/uTYH90/6hiKH1cseolqg2AZoi8zALkpe";

pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().expect("a directory"))
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).expect("room");
        fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(0o700))
            .expect("a file");
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).expect("a file")
    }

    pub fn set_bmc(&self, keys: &str) {
        let node = format!(
            "{{name: w1, address: 203.0.113.21, roles: [controller, worker], bmc: {{{keys}}}}}"
        );
        self.write("cluster.yaml", &format!("apiVersion: ironkeel/v1\nname: prod\nkubernetes: {{version: 1.34.3}}\nnodes: {node}\n"));
    }

    pub fn run(&self, program: impl AsRef<std::ffi::OsStr>) -> Run {
        Run::new(program).bare_env().env("BMC", PASSWORD).in_dir(self.0.path())
    }

    pub fn power(&self, words: &str) -> Run {
        self.run(IRONKEEL).arg("power").words(words).arg("w1")
    }

    pub fn with_switch<T>(
        &self,
        work: impl AsyncFnOnce(Switch) -> anyhow::Result<T>,
    ) -> Result<T, String> {
        let cluster =
            ironkeel_core::config::parse(&self.read("cluster.yaml")).cluster.expect("a valid file");
        let open = Switch::open(
            "w1",
            &cluster.boot.bmcs["w1"],
            |_| Ok(Secret::new(PASSWORD)),
            self.0.path(),
        );
        let ended = tokio::runtime::Runtime::new()
            .expect("a runtime")
            .block_on(async { work(open.await?).await });
        ended.map_err(|error| format!("{error:#}"))
    }

    /// What `apply` does to a blank machine.
    pub fn boot_from_network(&self) -> Result<(), String> {
        self.with_switch(async |switch| switch.cycle(true).await)
    }
}

#[test]
fn redfish_with_a_pinned_certificate() {
    let site = Site::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    site.run("openssl")
        .words("req -x509 -newkey rsa:2048 -nodes -subj /CN=bmc.test -keyout key -out cert")
        .ok();
    site.write("users", &format!("admin:{HASH}\n"));
    let folder = site.0.path().display();
    site.write("settings", &format!("SUSHY_EMULATOR_AUTH_FILE = '{folder}/users'\nSUSHY_EMULATOR_STATE_DIR = '{folder}/state'\n"));
    let emulator = site
        .run("sushy-emulator")
        .words("--fake --interface 127.0.0.1 --ssl-certificate cert --ssl-key key --port");
    let _emulator =
        emulator.arg(port.to_string()).arg("--config").arg(site.0.path().join("settings")).spawn();
    eventually("the emulator listens", PATIENCE, || {
        TcpStream::connect(("127.0.0.1", port)).map_err(|it| it.to_string())
    });
    let shown = site.run("openssl").words("x509 -in cert -noout -sha256 -fingerprint").out();
    let fingerprint = shown.split_once('=').unwrap().1;
    let plain = fingerprint.replace(':', "").to_lowercase();

    let bmc = format!("redfish: 'https://127.0.0.1:{port}', user: admin, password: {{env: BMC}}");
    site.set_bmc(&bmc);
    site.power("status").exits(1).says("not trusted").says(&format!("fingerprint: {plain}"));
    site.set_bmc(&format!("{bmc}, fingerprint: {}", "ab".repeat(32)));
    site.power("status").exits(1).says("not the pinned one").says(&plain);
    site.set_bmc(&format!("{bmc}, fingerprint: '{fingerprint}'"));
    site.power("status")
        .env("BMC", "guess")
        .exits(1)
        .says("refuses the user admin")
        .never_says("guess");
    assert_eq!(site.power("status").out(), "w1  off");

    let ask = |path: &str| {
        let curl = site
            .run("curl")
            .words("--silent --fail --insecure --user")
            .arg(format!("admin:{PASSWORD}"));
        curl.arg(format!("https://127.0.0.1:{port}{path}")).ok().json()
    };
    let system = ask("/redfish/v1/Systems")["Members"][0]["@odata.id"].as_str().unwrap().to_owned();
    site.boot_from_network().unwrap();
    assert_eq!(
        [&ask(&system)["PowerState"], &ask(&system)["Boot"]["BootSourceOverrideTarget"]],
        ["On", "Pxe"]
    );
    site.power("off").exits(2).says("--yes");
    assert_eq!(site.power("off --yes -o json").ok().json()["nodes"][0]["power"], "off");
    assert_eq!(ask(&system)["PowerState"], "Off");
}

/// As `ipmi_sim` calls it: the controller's address, then `get NAME` or `set NAME VALUE`.
const CHASSIS: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
case $2 in
  get) echo "$3:$(cat "$3")" ;;
  set) echo "$4" >"$3"; echo "$3 $4" >>orders ;;
esac
"#;

#[test]
fn ipmi_through_ipmitool() {
    let site = Site::new();
    let (port, folder) = (
        UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
        site.0.path().display(),
    );
    let settings = format!(
        "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n\
         allowed_auths_admin md5\nguid {}\nendlan\nchassis_control \"{folder}/chassis 0x20\"\n\
         user 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n\
         user 3 true \"watcher\" \"{PASSWORD}\" operator 10 md5\n",
        "a1".repeat(16)
    );
    site.write("lan.conf", &settings);
    site.write(
        "commands",
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n",
    );
    site.write("chassis", CHASSIS);
    site.write("power", "0\n");
    let _simulator = site.run(tool("ipmi_sim")).words("-c lan.conf -f commands -s . -n").spawn();
    site.set_bmc(&format!("ipmi: '127.0.0.1:{port}', user: admin, password: {{env: BMC}}"));
    assert_eq!(
        eventually("the simulator answers", PATIENCE, || site.power("status").attempt()),
        "w1  off"
    );

    site.power("status").env("BMC", "guess").exits(1).says("ipmitool failed").never_says("guess");
    for order in ["on", "on", "cycle --yes"] {
        assert_eq!(site.power(order).out(), "w1  on");
    }
    assert_eq!(site.read("orders"), "power 1\npower 0\npower 1\n");

    site.boot_from_network().unwrap();
    assert!(
        site.read("orders").ends_with("power 0\nboot pxe\npower 1\n"),
        "{}",
        site.read("orders")
    );

    // The simulator takes any suite and level, so the arguments are noted on their way.
    site.write(
        "ipmitool",
        "#!/bin/sh\necho \"$@\" >arguments\nPATH=${PATH#*:} exec ipmitool \"$@\"\n",
    );
    let keys = "cipherSuite: 3, privilege: operator";
    site.set_bmc(&format!(
        "ipmi: '127.0.0.1:{port}', user: watcher, password: {{env: BMC}}, {keys}"
    ));
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    assert_eq!(site.power("status").env("PATH", path).out(), "w1  on");
    assert!(site.read("arguments").contains("-U watcher -C 3 -L OPERATOR"));
}

#[test]
fn a_command_of_ones_own() {
    let site = Site::new();
    site.write("switch", "#!/bin/sh\n[ \"$2\" = status ] && exec cat state\necho \"$IRONKEEL_NODE|$1|$2\" >>orders\n[ \"$2\" = netboot ] || echo \"$2\" >state\n");
    site.write("state", "on\n");
    site.set_bmc("command: [./switch, 'port 7; $(id)']");
    site.boot_from_network().unwrap();
    assert_eq!(
        site.read("orders"),
        "w1|port 7; $(id)|off\nw1|port 7; $(id)|netboot\nw1|port 7; $(id)|on\n"
    );
    site.write("state", "unplugged\n");
    site.power("status").exits(1).says("did not end with the word `on` or `off`");
    site.power("status w9").exits(2).says("no node named w9");
}
