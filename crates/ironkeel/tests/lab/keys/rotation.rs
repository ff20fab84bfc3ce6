//! `certs rotate all` on three controllers and two workers.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{API, Lab, PATIENCE, Run, checks, eventually, items, require, text};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const RUNBOOK: &str = "Rotate keys without a failed request";
const LIMIT: Duration = Duration::from_secs(900);
const PKI: &str = "/etc/kubernetes/pki";

#[test]
#[ignore = "slow: scripts/test --all"]
fn under_traffic() {
    let lab = cluster();
    checks!(lab, a_bare_pod_needs_a_choice, no_request_fails);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn with_a_worker_off_and_killed_in_each_phase() {
    let lab = cluster();
    let old = Credentials::copy(&lab, "old");
    checks!(lab, it_waits_for_a_worker_and_resumes_after_kills);
    lab.fetch_kubeconfig();
    assert_rotated(&lab, &old);
}

fn cluster() -> Lab {
    let lab = Lab::cluster("--controllers 3 --workers 2");
    write_data(&lab);
    lab.start_web();
    let annotations = json!({"kubernetes.io/service-account.name": "default"});
    lab.create(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "lasting", "annotations": annotations},
    }));
    lab
}

/// One of each kind, as the options of curl that present it to its server.
struct Credentials(Vec<String>);

impl Credentials {
    fn copy(lab: &Lab, label: &str) -> Self {
        let save = |name: &str, content: String| {
            let path = lab.scratch(&format!("{label}-{}", name.replace('/', "-")));
            std::fs::write(&path, content).expect("room for a copy");
            path.display().to_string()
        };
        let pair = |stem: &str| {
            let pem = lab.sh("cp1", &format!("cat {PKI}/{stem}.crt {PKI}/{stem}.key")).ok().stdout;
            format!("--cert {}", save(stem, pem))
        };
        let bearer = |name: &str, token: String| {
            format!("-H @{} {API}/version", save(name, format!("Authorization: Bearer {token}")))
        };
        let template = "--template={{.data.token|base64decode}}";
        let lasting = eventually("the token is filled in", PATIENCE, || {
            lab.kubectl("get secret lasting").arg(template).attempt()
        });
        let in_pod = "exec deployment/web -- /bin/busybox cat /var/run/secrets/kubernetes.io/serviceaccount/token";
        Self(vec![
            format!("{} {API}/version", pair("admin")),
            format!(
                "{} https://{}:10250/healthz",
                pair("apiserver-kubelet-client"),
                lab.address("w1")
            ),
            format!(
                "{} https://{}:2379/version",
                pair("apiserver-etcd-client"),
                lab.address("cp2")
            ),
            format!("{} -H X-Remote-User:someone {API}/version", pair("front-proxy-client")),
            bearer("issued", lab.kubectl("create token default --duration=2h").out()),
            bearer("lasting", lasting),
            bearer("mounted", lab.kubectl(in_pod).out()),
        ])
    }

    #[track_caller]
    fn assert_accepted(&self, lab: &Lab, accepted: bool) {
        for words in &self.0 {
            // Only the client is on trial.
            let asked =
                lab.as_member("cp1", "curl -fsS --insecure --max-time 20").words(words).run();
            assert!((asked.code == Some(0)) == accepted, "{asked}");
        }
    }
}

fn assert_rotated(lab: &Lab, old: &Credentials) {
    Credentials::copy(lab, "new").assert_accepted(lab, true);
    old.assert_accepted(lab, false);
    assert_whole(lab, &CONTROLLERS);
    let stored = lab.etcdctl("cp1", "get /registry/secrets/default/keepsake").ok();
    stored.says("k8s:enc:secretbox:v1:key").never_says(":key1:");
    let trusted = lab.read("cp1", &format!("{PKI}/ca.crt"));
    assert_eq!(trusted.matches("BEGIN").count(), 1);
    assert_eq!(lab.get("configmap kube-root-ca.crt")["data"]["ca.crt"], trusted);
    // Only through the API can CoreDNS learn of this new Service.
    crate::checks::network::a_pod_fetches_a_page_by_service_name(lab);
    crate::faults::finds_no_error(lab);
}

fn rotate(lab: &Lab) -> Run {
    lab.ironkeel("certs rotate all --yes").within(LIMIT)
}

fn a_bare_pod_needs_a_choice(lab: &Lab) {
    lab.start_pod("bare", None);
    rotate(lab)
        .exits(1)
        .says("default/bare")
        .says("--allow-stale-pods")
        .says("Nothing was changed.");
    lab.kubectl("delete pod bare").ok();
}

fn no_request_fails(lab: &Lab) {
    let pods = || {
        Vec::from_iter(
            items(&lab.get("pods -A")["items"])
                .iter()
                .map(|pod| text(&pod["metadata"]["uid"]).to_owned()),
        )
    };
    let (old, old_pods, old_config) =
        (Credentials::copy(lab, "old"), pods(), lab.kubeconfig_as("before", ""));
    old.assert_accepted(lab, true);

    let with_old = lab.traffic_from("w2");
    let first = lab.runbook(RUNBOOK, 0).ok();
    first.says("Paused: old and new credentials both work.");
    lab.ironkeel("status").ok().says("a rotation stands in the phase");
    lab.ironkeel("certs rotate etcd-ca --yes").exits(1).says("is under way");
    lab.kubectl("get nodes").arg(&old_config).ok();
    lab.runbook(RUNBOOK, 1).ok();
    let with_new = lab.traffic_from("w2");
    with_old.stop().assert_none_failed();
    let rest = lab.runbook(RUNBOOK, 2).ok();
    rest.says("The old keys are refused everywhere.");
    eprintln!("{}\n{}\nrotated in {:.0?}", first.stderr, rest.stderr, first.took + rest.took);
    with_new.stop().assert_none_failed();

    lab.kubectl("get nodes").arg(&old_config).fails();
    assert!(pods().iter().all(|pod| !old_pods.contains(pod)), "a pod was not restarted");
    assert_rotated(lab, &old);
}

fn phase(lab: &Lab) -> Value {
    let keyring: Value =
        serde_json::from_str(&lab.read("cp1", "/var/lib/ironkeel/keyring.json")).expect("JSON");
    keyring["rotation"]["progress"]["phase"].clone()
}

fn it_waits_for_a_worker_and_resumes_after_kills(lab: &Lab) {
    // Each run is killed as it begins this step of the phase, with the controllers out of step.
    for (name, step) in [
        ("trust", "restart etcd"),
        ("switch", "restart kube-apiserver"),
        ("drop", "restart kube-apiserver"),
    ] {
        if name == "switch" {
            lab.control("power w2 off").ok();
        }
        let run = rotate(lab).spawn();
        let count = || run.printed().matches(step).count();
        if name == "switch" {
            eventually("it says why it waits", LIMIT, || {
                require(run.printed().contains("w2 to finish the phase `trust`"), run.printed())
            });
            eprintln!("{}", run.printed());
            assert_eq!(phase(lab), "trust");
            lab.control("power w2 on").ok();
        }
        eventually(&format!("the phase {name}"), LIMIT, || {
            require(phase(lab) == name, run.printed())
        });
        let seen = count();
        eventually(step, LIMIT, || require(count() > seen, run.printed()));
        kill(Pid::from_raw(run.id().cast_signed()), Signal::SIGKILL).expect("a running rotation");
        assert!(run.finish().code.is_none(), "it ended before it was killed");
        assert_eq!(phase(lab), name);
    }
    rotate(lab).ok().says("Going on with the rotation, which is in the phase `drop`");
}
