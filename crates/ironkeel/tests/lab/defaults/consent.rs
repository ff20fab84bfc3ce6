//! What runs is what was confirmed, and a run that is stuck holds nobody up.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use crate::harness::{Lab, PATIENCE, Run, Running, eventually, require};

const QUESTION: &str = "[y/N]";

/// A command at a terminal, whose questions the test answers.
pub struct Terminal {
    pub command: Running,
    keys: File,
}

impl Terminal {
    pub fn open(lab: &Lab, words: &str) -> Self {
        let pipe = lab.scratch(&format!("keys of {words}"));
        Run::new("mkfifo").arg(&pipe).ok();
        let keys = File::options().read(true).write(true).open(&pipe).expect("a pipe");
        let script =
            Run::new("script").bare_env().env("TERM", "xterm").env("PRODUCT", &lab.product);
        let script =
            script.env("HOME", lab.scratch("home")).env("IRONKEEL_CONFIG", lab.cluster_file());
        let script = script.arg("-qefc").arg(format!("exec \"$PRODUCT\" {words}")).arg("/dev/null");
        Self { command: script.input_from(&pipe).spawn(), keys }
    }

    /// Waits for the question of this number, and returns all that was printed.
    #[track_caller]
    pub fn question(&mut self, number: usize) -> String {
        eventually("it asks", PATIENCE, || {
            let (runs, printed) = (self.command.is_running(), self.command.printed());
            let has_asked = printed.matches(QUESTION).count() >= number;
            assert!(runs || has_asked, "it ended without question {number}\n{printed}");
            require(has_asked, &printed).map(|()| printed)
        })
    }

    pub fn answer(&mut self, word: &str) {
        writeln!(self.keys, "{word}").expect("an open terminal");
    }
}

/// On blank hosts. An earlier command has accepted the keys by then.
pub fn the_plan_shows_new_host_keys(lab: &Lab) {
    lab.ironkeel("status").exits(1);
    let plan = lab.ironkeel("plan").ok();
    for host in ["cp1", "w1"] {
        let listed = lab.exec(host, "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").out();
        let fingerprint = listed.split(' ').nth(1).expect("a fingerprint");
        plan.says(&format!("{host} joins with the SSH host key ED25519 {fingerprint}"));
    }
}

pub fn a_plan_that_grows_a_restart_asks_again(lab: &Lab) {
    let before = lab.invocations();
    lab.set_node("w1", "roles: [worker], labels: {rack: a}");
    let mut terminal = Terminal::open(lab, "apply");
    assert!(!terminal.question(1).contains("restart kubelet"));
    lab.sh("w1", "echo '# by hand' >>/etc/kubernetes/kubelet-config.yaml").ok();
    terminal.answer("y");
    assert!(terminal.question(2).contains("restart kubelet"));
    terminal.answer("n");
    let declined = terminal.command.finish();
    assert!(declined.code == Some(1), "{declined}");
    assert_eq!(lab.restarted_since(&before), [""; 0]);

    let mut terminal = Terminal::open(lab, "apply --only w1");
    terminal.question(1);
    terminal.answer("y");
    let agreed = terminal.command.finish();
    assert!(agreed.code == Some(0) && agreed.stdout.matches(QUESTION).count() == 1, "{agreed}");
    assert_eq!(lab.restarted_since(&before), ["w1/kubelet.service"]);
}

pub fn a_frozen_agent_loses_the_lock(lab: &Lab) {
    let mut terminal = Terminal::open(lab, "node reboot w1");
    terminal.question(1);
    lab.apply().exits(1).says("`node reboot` by");
    let agent = lab.sh("cp1", "pgrep -f '/ironkeel agent serv[e]'").out();
    lab.exec("cp1", "kill -STOP").arg(&agent).ok();
    drop(terminal);
    lab.apply().ok();
    lab.exec("cp1", "test -e").arg(format!("/proc/{agent}/exe")).fails();
}

/// Its heartbeats go on, since they have a thread of their own.
pub fn an_agent_that_hangs_is_given_up(lab: &Lab) {
    let file = "/run/ironkeel/renewal-error";
    // The node service would remove the file at its next look at the certificates.
    lab.sh("w1", &format!("systemctl stop ironkeel-node; rm -f {file}; mkfifo {file}")).ok();
    let status = lab.ironkeel("status").within(Duration::from_secs(100)).run();
    lab.sh("w1", &format!("rm {file}; systemctl start ironkeel-node")).ok();
    status.says("its agent gave no answer in 60 s");
}

pub fn groups_may_have_commas_between_them(lab: &Lab) {
    let kubeconfig = lab.kubeconfig_as("jane", "--user jane --group dev,ops");
    let me = lab.kubectl("auth whoami -o json").arg(kubeconfig).ok().json();
    assert_eq!(
        me["status"]["userInfo"]["groups"],
        serde_json::json!(["dev", "ops", "system:authenticated"])
    );
}
