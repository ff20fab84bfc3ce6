//! What a pipeline uses: the read-only account, saved plans, and shared settings.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use ironkeel_wire::protocol::{FrameKind, Header, MARKER, Messages, Reply, Request, Series};
use serde_json::{Value, json};

use super::{put, shell};
use crate::harness::{Lab, Run, items};

const ACCOUNT: &str = "ironkeel-read-only";
const WORD: &str = "YW5jaG9y";

pub fn add_the_read_only_account(lab: &Lab) {
    let key = shell(lab, "ssh-keygen -q -t ed25519 -N '' -f ci.key; cat ci.key.pub").out();
    put(lab, "shared/access.yaml", &format!("readOnly:\n  keys: ['{key}']\n"));
    lab.add_section("include: [shared/access.yaml]");
}

fn reader(lab: &Lab, words: &str) -> Run {
    lab.ironkeel(words)
        .env("IRONKEEL_SSH_USER", ACCOUNT)
        .env("IRONKEEL_SSH_KEY", lab.dir().join("ci.key"))
}

pub fn the_read_only_account_plans_as_root_does(lab: &Lab) {
    let file = lab.file();
    reader(lab, "plan --exit-code").ok();
    reader(lab, "status").ok();
    reader(lab, "doctor").ok();
    put(lab, "map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {a: b}}");
    put(lab, "spy/Chart.yaml", "{apiVersion: v2, name: spy, version: 1.0.0}");
    let spy = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: x{{ (lookup \"v1\" \"Secret\" \"default\" \"keepsake\").data.word | lower }}\n";
    put(lab, "spy/templates/all.yaml", spy);
    lab.add_section("addons: [{name: map, manifests: map.yaml}, {name: spy, chart: spy}]");
    lab.edit("\nkubernetes:\n", "\nkubernetes:\n  scheduler: {extraArgs: {v: 1}}\n");
    lab.set_line(
        "containerd: ",
        &format!("{{version: {}}}", crate::checks::mirror::newest(lab, "containerd/containerd")),
    );
    let words = "plan -o json --allow-containerd-skip";
    let (own, roots) = (reader(lab, words).ok(), lab.ironkeel(words).ok());
    lab.set_file(&file);
    own.never_says(&WORD.to_lowercase());
    let steps = own.json()["steps"].clone();
    assert_eq!(steps, roots.json()["steps"]);
    assert!(
        ["drain", "restart", "apply-addon"]
            .iter()
            .all(|kind| items(&steps).iter().any(|it| it["kind"] == *kind)),
        "{steps:#}"
    );
}

/// Speaks the protocol itself, as somebody with the key could.
struct Session(Child, BufReader<ChildStdout>, Messages);

impl Session {
    fn open(lab: &Lab, host: &str) -> Self {
        let words = reader(lab, "ssh -o json").arg(host).ok().json();
        let words = items(&words["command"]).iter().filter_map(Value::as_str).skip(1);
        let ssh = Command::new("ssh")
            .args(words)
            .arg("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut ssh = ssh.expect("ssh");
        let mut output = BufReader::new(ssh.stdout.take().expect("a pipe"));
        writeln!(ssh.stdin.as_ref().expect("a pipe"), "{MARKER} begin test@test")
            .expect("a greeting");
        assert!((&mut output).lines().map_while(Result::ok).any(|line| line.contains(" ready ")));
        Self(ssh, output, Messages::new())
    }

    fn ask(&mut self, request: Value) -> Reply {
        let message =
            Messages::new().frame(1, Series::None, request.to_string().into()).expect("a frame");
        self.0.stdin.as_ref().expect("a pipe").write_all(&message).expect("an open session");
        loop {
            let mut header = [0; Header::SIZE];
            self.1.read_exact(&mut header).expect("a frame");
            let header = Header::decode(header).expect("a header");
            let mut payload = vec![0; header.length];
            self.1.read_exact(&mut payload).expect("its payload");
            if header.kind == FrameKind::Message {
                return serde_json::from_slice(&self.2.read(&payload).expect("a message"))
                    .expect("a reply");
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn the_read_only_account_is_refused_all_else(lab: &Lab) {
    for words in [
        "apply --yes",
        "kubeconfig",
        "exec cp1 -- id",
        "logs cp1 etcd",
        "ssh cp1 -- id",
        "reset --yes",
        "shutdown --yes",
        "backup fetch",
        "verify",
    ] {
        reader(lab, words)
            .env("IRONKEEL_BACKUP_PASSPHRASE", "a long one")
            .fails()
            .says("read-only account");
    }
    lab.ironkeel("status --ssh-key nothing").fails().says("correct `--ssh-key`");
    let ssh = format!("ssh -F ssh_config -i ci.key -l {ACCOUNT} -W 127.0.0.1:2379 cp1");
    shell(lab, &ssh).fails().says("administratively prohibited");

    let mut session = Session::open(lab, "cp1");
    let is_refused =
        |reply: &Reply| reply.as_ref().is_err_and(|it| it.contains("read-only account"));
    let by_name = |name| Err(format!("the read-only account may not ask for {name}"));
    let open =
        Request::NAMES.iter().filter(|name| session.ask(json!({**name: "x"})) != by_name(**name));
    // Each of these only looks, or probes.
    assert_eq!(
        Vec::from_iter(open.copied()).join(" "),
        "Observe ObserveApi DeprecatedApis ReadPolicyObjects Clock Examine ExamineDisks FindDamaged Listen TryPaths StopListening OpenStandIns \
         CloseStandIns TryContainer TryFlows Watch StopWatching TryApi ReadPolicies ProbeEndpoint Log CurrentUsage LockHolder DryRun ListRuns ReadRuns \
         AddonInventories PreviewAddon PreviewAddonRemoval AddonProblem"
    );
    let observe = |path: &str| json!({"ObserveApi": {"paths": [path], "detail": true, "holders": true, "isolated": true, "ask_dns": false}});
    let stand_in = json!({"stand_ins": {"Unleased": ["198.51.100.0/24", "198.51.100.11:1"]}, "outside_name": "a", "has_own_network": false, "runc": null});
    for request in [
        observe("/api/v1/namespaces/default/secrets/keepsake"),
        observe("/api/v1/namespaces/kube-system/configmaps/../../default/secrets/keepsake"),
        observe("/api/v1/nodes/cp1/proxy/logs/"),
        json!({"TryContainer": "/bin/sh"}),
        json!({"OpenStandIns": stand_in}),
    ] {
        let reply = session.ask(request.clone());
        assert!(is_refused(&reply), "{request}: {reply:?}");
    }
    let preview = |kind: &str, name: &str| {
        let body = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"word": "eA=="}});
        json!({"PreviewAddon": {"name": "a", "namespace": "default", "seconds": 5, "content": {"Objects": [{"origin": "", "body": body}]}}})
    };
    let mut said = |request| json!(session.ask(request)).to_string();
    let shown = said(preview("Secret", "keepsake"));
    assert!(shown.contains("not shown") && !shown.contains(WORD), "{shown}");
    for name in ["../secrets/keepsake", "smuggled?fieldManager=x#"] {
        assert!(!said(preview("ConfigMap", name)).contains(WORD));
    }
    let observed = said(json!({"Observe": null}));
    let key = lab.sh("cp1", "sed -n 2p /etc/kubernetes/pki/ca.key").out();
    assert!(
        observed.contains("bootId")
            && !observed.contains(&key)
            && !observed.contains("PRIVATE KEY")
    );
    lab.kubectl("get configmap smuggled").fails();
    assert_eq!(lab.get("secret keepsake")["data"]["word"], WORD);
}

pub fn a_saved_plan_holds_only_while_nothing_changes(lab: &Lab) {
    let at_desk = |run: Run| run.in_dir(lab.dir());
    let apply = || at_desk(lab.ironkeel("apply --plan saved.json"));
    at_desk(lab.ironkeel("plan --save cluster.yaml")).exits(2).says("exists already");
    lab.set_node("w1", "roles: [worker], labels: {rack: b}");
    at_desk(reader(lab, "plan --save saved.json")).ok();

    shell(lab, "echo 'rollout: {drainTimeout: 4m}' >>shared/access.yaml").ok();
    apply().exits(1).says("the file has changed since").says("Nothing was changed");
    shell(lab, "sed -i '$d' shared/access.yaml").ok();
    lab.sh("w1", "echo >>/etc/sysctl.d/90-ironkeel.conf").ok();
    apply().exits(1).says("the cluster has changed since").says("now: w1: write");

    at_desk(reader(lab, "plan --save saved.json")).ok();
    apply().ok();
    assert_eq!(lab.get("node w1")["metadata"]["labels"]["rack"], "b");
    apply().exits(1).says("the cluster has changed since").says("`apply` by");
}

pub fn the_account_goes_with_its_keys(lab: &Lab) {
    lab.add_section("readOnly: null");
    lab.apply().ok();
    reader(lab, "status").exits(1).says("Permission denied");
    lab.ironkeel("exec --all -- test ! -e /run/ironkeel-read-only.sock").ok();
}
