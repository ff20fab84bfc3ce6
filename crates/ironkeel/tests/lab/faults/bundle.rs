//! A support bundle of a cluster whose logs and files have had secrets spilt into them.

use serde_json::Value;

use super::jump::PASSWORD;
use crate::harness::{Lab, Run, text};

const FLAG_SECRET: &str = "opensesame1234";
const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];

/// The lines of every private key, the other keys, a token, a Secret's value, and the passwords.
fn secrets(lab: &Lab) -> Vec<String> {
    let keyring: Value = serde_json::from_str(&lab.read("cp1", "/var/lib/ironkeel/keyring.json"))
        .expect("a keyring");
    let signers =
        keyring["authorities"].as_object().expect("CAs").values().map(|signer| &signer["key"]);
    let others = [
        &keyring["serviceAccountKey"],
        &keyring["vipKey"],
        &keyring["encryptionKeys"][0]["secret"],
    ];
    let mut all: Vec<String> =
        signers.chain(others).map(|secret| text(secret).to_owned()).collect();
    all.extend(NODES.map(|host| {
        lab.sh(host, "find /etc/kubernetes/pki /var/lib/ironkeel -name '*.key' -exec cat {} +")
            .out()
    }));
    all.push(lab.kubectl("create token default").out());
    lab.kubectl("create secret generic hidden --from-literal=word=unspeakable-word").ok();
    let lines = all
        .iter()
        .flat_map(|secret| secret.lines())
        .filter(|line| line.len() >= 16 && !line.starts_with("-----"));
    lines.chain([PASSWORD, FLAG_SECRET, "unspeakable-word"]).map(str::to_owned).collect()
}

pub fn holds_no_secret_and_gives_the_same_findings(lab: &Lab) {
    let (secrets, file) = (secrets(lab), lab.file());
    assert!(secrets.len() > 100);
    let token = secrets.iter().find(|secret| secret.starts_with("eyJ")).expect("a token");
    lab.write("cp1", "/root/spill", &format!("saw {token}\nsaw {PASSWORD}\nsaw {FLAG_SECRET}\n"));
    let spill = "[Service]\nExecStartPre=+/bin/cat /root/spill /etc/kubernetes/pki/ca.key /etc/kubernetes/encryption.yaml\nExecStartPre=+/bin/sleep 0.5\n";
    lab.write("cp1", "/etc/systemd/system/kube-proxy.service.d/spill.conf", spill);
    lab.sh("cp1", "systemctl daemon-reload; systemctl restart kube-proxy; systemctl stop kube-proxy; cd /etc/kubernetes/pki; cp admin.crt /root; cat admin.key >>admin.crt").ok();
    lab.exec("cp1", "journalctl --unit=kube-proxy").ok().says(token).says("PRIVATE KEY");
    lab.edit("\nkubernetes:\n", &format!("\n# sudo: {PASSWORD}\nkubernetes:\n  scheduler: {{extraArgs: {{client-secret: {FLAG_SECRET}}}}}\n"));

    let bundle = lab.scratch("bundle.tar.gz");
    let live = lab.ironkeel("support-bundle --output=json").arg(&bundle).ok().json();
    lab.ironkeel("support-bundle").arg(&bundle).exits(2).says("exists already");
    let unpacked = lab.scratch("unpacked");
    Run::new("tar")
        .words("-xzf")
        .arg(&bundle)
        .arg(format!("--one-top-level={}", unpacked.display()))
        .ok();
    let search =
        |needles: String| Run::new("grep").words("-rlF -f -").arg(&unpacked).input(needles);
    assert_eq!(search(secrets.join("\n") + "\nPRIVATE KEY").exits(1).stdout, "");
    search("saw REDACTED".to_owned()).ok().says("nodes/cp1/logs/kube-proxy.log");
    search("request Observe took".to_owned()).ok().says(".support-bundle.log");
    search("BEGIN CERTIFICATE".to_owned())
        .ok()
        .says("nodes/cp1/pki/admin.crt")
        .says("nodes/w1/pki/kubelet.crt");

    // With no file and no ssh.
    let offline = lab
        .ironkeel("doctor --output=json -c /nonexistent --from")
        .arg(&bundle)
        .env("PATH", "")
        .exits(1)
        .json();
    assert_eq!(offline["findings"], live["findings"]);
    assert_eq!(offline["findings"][0]["message"], "kube-proxy on cp1 is stopped");
    assert_eq!(
        lab.ironkeel("doctor --output=json").exits(1).json()["findings"][0],
        offline["findings"][0]
    );

    lab.set_file(&file);
    lab.sh("cp1", "cat /root/admin.crt >/etc/kubernetes/pki/admin.crt; rm -r /etc/systemd/system/kube-proxy.service.d; systemctl daemon-reload").ok();
    lab.apply().ok();
}
