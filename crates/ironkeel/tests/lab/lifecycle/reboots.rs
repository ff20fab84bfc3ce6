//! Unattended reboots. The lab has neither Zincati nor locksmithd, so units stand in for them.

use serde_json::{Value, json};

use crate::harness::{Lab, PATIENCE, checks, eventually, items, require};

const SECTION: &str = "reboots: {automatic: true}";
const ZINCATI_CONFIG: &str = "/etc/zincati/config.d/99-ironkeel.toml";
pub const STAND_IN: &str =
    "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";

#[test]
#[ignore = "slow: scripts/test --all"]
fn unattended_reboots() {
    let lab = Lab::hosts("--controllers 3 --workers 1");
    for unit in ["zincati", "locksmithd"] {
        lab.write("cp1", &format!("/usr/lib/systemd/system/{unit}.service"), STAND_IN);
        lab.exec("cp1", "systemctl enable --now").arg(unit).ok();
    }
    lab.add_section(SECTION);
    lab.install();
    checks!(
        lab,
        the_systems_own_reboots_are_off,
        two_hosts_wait_for_a_third_and_then_take_turns,
        a_fleet_lock_client_gets_a_turn_and_gives_it_back,
        turning_it_off_restarts_nothing_and_leaves_nothing,
    );
}

fn the_systems_own_reboots_are_off(lab: &Lab) {
    await_state(lab, "locksmithd", "inactive");
    assert!(lab.read("cp1", ZINCATI_CONFIG).contains("base_url = \"http://127.0.0.1:6446/\""));
    lab.exec("w1", "test -e").arg(ZINCATI_CONFIG).fails();
}

fn two_hosts_wait_for_a_third_and_then_take_turns(lab: &Lab) {
    let hosts = ["cp2", "w1"];
    let boot_id = |host| lab.exec(host, "cat /proc/sys/kernel/random/boot_id").attempt();
    let before = hosts.map(boot_id);
    lab.control("power cp3 off").ok();
    for host in hosts {
        lab.write(host, "/run/reboot-required", "");
    }
    eventually("both wait for cp3", PATIENCE, || {
        hosts.into_iter().try_for_each(|host| {
            let node = fetch(lab, &format!("node/{host}"))?;
            let waiting = node["metadata"]["annotations"]["ironkeel/reboot-waiting"].to_string();
            require(waiting.contains("on cp3"), waiting)
        })
    });
    assert_eq!(hosts.map(boot_id), before);

    lab.control("power cp3 on").ok();
    eventually("both have rebooted", PATIENCE, || {
        let now = hosts.map(boot_id);
        let new = now.iter().zip(&before).all(|(now, before)| now.is_ok() && now != before);
        require(new, format!("{now:?}\n{}", log(lab)))
    });
    await_rest(lab);

    // The hosts share a clock, so their journals show the order with no sampling.
    let [first, second] = {
        let mut spans = hosts.map(|host| {
            let left = first_entry(lab, host, "-b -1 -u ironkeel-node", "reboots: rebooting");
            (left, first_entry(lab, host, "-b 0 -u kubelet", "Starting kubelet main sync loop"))
        });
        spans.sort_unstable();
        spans
    };
    let third = first_entry(lab, "cp3", "-b 0 -u kubelet", ".");
    let order = [third, first.0, first.1, second.0, second.1];
    assert!(order.is_sorted(), "{order:?}\n{}", log(lab));
}

fn a_fleet_lock_client_gets_a_turn_and_gives_it_back(lab: &Lab) {
    let members = lab.etcdctl("cp1", "member list").out();
    let cp1 = members.lines().find(|line| line.contains(", cp1,")).expect("a member cp1");
    let id = cp1.split(',').next().expect("an id");
    let leads = |host: &str| {
        let status = &lab.etcdctl(host, "endpoint status -w json").ok().json()[0]["Status"];
        status["leader"] == status["header"]["member_id"]
    };
    if let Some(leader) = ["cp2", "cp3"].into_iter().find(|host| leads(host)) {
        lab.etcdctl(leader, "move-leader").arg(id).ok();
    }

    assert!(fleet_lock(lab, "cp1", "steady-state").starts_with("HTTP/1.1 200"));
    let refusal = fleet_lock(lab, "cp1", "pre-reboot");
    assert!(refusal.starts_with("HTTP/1.1 423") && refusal.contains(r#""kind":"#), "{refusal}");
    eventually("the client may reboot", PATIENCE, || {
        let answer = fleet_lock(lab, "cp1", "pre-reboot");
        require(answer.starts_with("HTTP/1.1 200"), answer)
    });
    assert!(fleet_lock(lab, "cp1", "pre-reboot").starts_with("HTTP/1.1 200"));
    assert_eq!(state(lab, "kube-apiserver"), "inactive");
    assert!(!leads("cp1"));
    eventually("cp1 shows as cordoned", PATIENCE, || {
        let node = fetch(lab, "node/cp1")?;
        require(node["spec"]["unschedulable"] == true, &node["spec"])
    });

    assert!(fleet_lock(lab, "cp1", "steady-state").starts_with("HTTP/1.1 200"));
    await_state(lab, "kube-apiserver", "active");
    await_rest(lab);
}

fn turning_it_off_restarts_nothing_and_leaves_nothing(lab: &Lab) {
    lab.await_health();
    let before = lab.invocations();
    let zincati = || lab.exec("cp1", "systemctl show -p InvocationID zincati").out();
    let old = zincati();
    lab.edit(SECTION, "reboots: {hold: false}");
    lab.apply().ok();
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    lab.exec("cp1", "test -e").arg(ZINCATI_CONFIG).fails();
    await_state(lab, "locksmithd", "active");
    eventually("Zincati has restarted", PATIENCE, || require(zincati() != old, &old));
}

/// A read that may fail, since the floating address moves meanwhile.
fn fetch(lab: &Lab, what: &str) -> Result<Value, String> {
    let text = lab.kubectl("get -o json --request-timeout=5s").words(what).attempt()?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}

fn await_rest(lab: &Lab) {
    eventually("no cordon, mark or turn is left", PATIENCE, || {
        for node in items(&fetch(lab, "nodes")?["items"]) {
            let marked = node["metadata"].to_string().contains("ironkeel/reboot");
            require(!marked && node["spec"]["unschedulable"] != true, &node["metadata"])?;
        }
        let lease = fetch(lab, "-n kube-system lease/ironkeel-reboot")?;
        require(lease["spec"]["holderIdentity"].is_null(), lease)
    });
}

fn state(lab: &Lab, unit: &str) -> String {
    lab.exec("cp1", "systemctl show --value -p ActiveState").arg(unit).out()
}

fn await_state(lab: &Lab, unit: &str, wanted: &str) {
    eventually(&format!("{unit} is {wanted}"), PATIENCE, || {
        let state = state(lab, unit);
        require(state == wanted, state)
    });
}

/// When the first matching line of a journal was written.
fn first_entry(lab: &Lab, host: &str, filter: &str, pattern: &str) -> u64 {
    let found = lab.exec(host, "journalctl -o json").words(filter).arg("-g").arg(pattern).ok();
    let time = found.events()[0]["__REALTIME_TIMESTAMP"].as_str().map(str::parse);
    time.expect("a time").expect("microseconds")
}

fn log(lab: &Lab) -> String {
    lab.exec("cp1", "journalctl -u ironkeel-node -g reboots:").run().stdout
}

/// Zincati's request from cp1, and the whole answer.
pub fn fleet_lock(lab: &Lab, host: &str, operation: &str) -> String {
    let body = json!({"client_params": {"id": "stand-in", "group": "default"}}).to_string();
    let request = format!(
        "POST /v1/{operation} HTTP/1.1\r\nhost: 127.0.0.1:6446\r\nfleet-lock-protocol: true\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let exchange = "exec 3<>/dev/tcp/127.0.0.1/6446; cat >&3; cat <&3";
    eventually("the node service answers", PATIENCE, || {
        lab.exec(host, "bash -ec").arg(exchange).input(request.clone()).attempt()
    })
}
