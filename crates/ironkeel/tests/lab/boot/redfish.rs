//! Redfish as BMCs speak it: each quirk, against a stand-in that has it.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::power::Site;
use super::stand_in::{Call, Reply, StandIn, reply, reply_with};
use crate::harness::{PATIENCE, eventually, text};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    ResetsTheMode,
    ModeIsReadOnly,
    /// It gives a weak ETag, and takes only this for If-Match.
    WantsTag(&'static str),
    PendingSettings,
    BecomesATask,
    /// Each other request gets this status and message id.
    Busy(u16, &'static str),
    /// It does what each other request says, and loses the answer.
    CutsConnections,
    Resets(&'static [&'static str]),
    ResetsInActionInfo,
    RefusesNetboot,
}

struct Bmc {
    quirk: Quirk,
    is_on: bool,
    boot: Value,
    task: Option<Value>,
    calls: usize,
    /// The boot settings at each power-on.
    starts: Vec<Value>,
}

fn error(status: u16, id: &str) -> Reply {
    let body = json!({"error": {"@Message.ExtendedInfo": [{"MessageId": id, "Message": id}]}});
    reply_with(status, &[("Retry-After", "0")], body)
}

impl Bmc {
    fn resets(&self) -> &'static [&'static str] {
        match self.quirk {
            Quirk::Resets(kinds) => kinds,
            Quirk::ResetsInActionInfo => &["ForceOn", "ForceOff"],
            _ => &["On", "ForceOff"],
        }
    }

    fn system(&self) -> Reply {
        let mut reset = json!({"target": "/act", "@Redfish.ActionInfo": "/info"});
        if self.quirk != Quirk::ResetsInActionInfo {
            reset["ResetType@Redfish.AllowableValues"] = json!(self.resets());
        }
        let power = if self.is_on { "On" } else { "Off" };
        let mut system = json!({"PowerState": power, "Boot": self.boot, "Actions": {"#ComputerSystem.Reset": reset}});
        if self.quirk == Quirk::PendingSettings {
            system["@Redfish.Settings"] = json!({"SettingsObject": {"@odata.id": "/pending"}});
        }
        reply_with(200, &[("ETag", "W/\"7\"")], system)
    }

    fn change(&mut self, boot: &Value) -> Reply {
        if self.quirk == Quirk::ResetsTheMode {
            self.boot["BootSourceOverrideMode"] = json!("Legacy");
        }
        boot.as_object()
            .expect("a map")
            .iter()
            .for_each(|(name, value)| self.boot[name] = value.clone());
        reply(200, json!({}))
    }

    fn reset(&mut self, kind: &str) -> Reply {
        let is_on = match kind {
            "PushPowerButton" => !self.is_on,
            _ => kind.ends_with("On"),
        };
        if !self.resets().contains(&kind) || is_on == self.is_on {
            return error(409, "ActionNotSupported");
        }
        self.is_on = is_on;
        self.starts.extend(is_on.then(|| self.boot.clone()));
        reply(200, json!({}))
    }

    fn answer(&mut self, call: &Call) -> Reply {
        self.calls += 1;
        let is_odd = self.calls % 2 == 1;
        let done = match (call.line.as_str(), self.quirk) {
            (line, Quirk::Busy(status, id))
                if is_odd && (status != 400 || !line.starts_with("GET")) =>
            {
                error(status, id)
            }
            ("GET /redfish/v1/Systems", _) => {
                reply(200, json!({"Members": [{"@odata.id": "/redfish/v1/Systems/1"}]}))
            }
            ("GET /redfish/v1/Systems/1", _) => self.system(),
            ("GET /info", _) => reply(
                200,
                json!({"Parameters": [{"Name": "ResetType", "AllowableValues": self.resets()}]}),
            ),
            ("GET /pending", _) => reply(200, json!({"Boot": self.boot})),
            ("GET /task", _) if is_odd => reply_with(202, &[("Retry-After", "0")], json!({})),
            ("GET /task", _) => self.task.take().and_then(|boot| self.change(&boot)),
            ("PATCH /pending", _) => self.change(&call.json()["Boot"]),
            ("POST /act", _) => self.reset(text(&call.json()["ResetType"])),
            (_, Quirk::WantsTag(tag)) if call.header("If-Match") != tag => {
                error(412, "PreconditionFailed")
            }
            (_, Quirk::ModeIsReadOnly) if call.body.contains("Mode") => {
                error(400, "PropertyNotWritable")
            }
            (_, Quirk::PendingSettings | Quirk::RefusesNetboot) => {
                error(400, "PropertyNotWritable")
            }
            (_, Quirk::BecomesATask) => {
                self.task = Some(call.json()["Boot"].clone());
                reply_with(202, &[("Location", "/task")], json!({}))
            }
            _ => self.change(&call.json()["Boot"]),
        };
        done.filter(|_| self.quirk != Quirk::CutsConnections || !is_odd)
    }
}

/// Restarts a machine that is on from the network.
fn restart(quirk: Quirk) -> (Result<(), String>, StandIn<Bmc>) {
    let boot = json!({"BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideTarget": "None", "BootSourceOverrideMode": "UEFI"});
    let bmc = Bmc { quirk, is_on: true, boot, task: None, calls: 0, starts: Vec::new() };
    let (site, bmc) = (Site::new(), StandIn::start(bmc, Bmc::answer));
    site.set_bmc(&format!(
        "redfish: '{}', fingerprint: '{}', user: a, password: {{env: BMC}}",
        bmc.url, bmc.fingerprint
    ));
    (site.boot_from_network(), bmc)
}

#[test]
fn with_each_quirk_it_starts_once_and_from_the_network_under_uefi() {
    let wanted = [
        json!({"BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": "Pxe", "BootSourceOverrideMode": "UEFI"}),
    ];
    let quirks = [
        Quirk::ResetsTheMode,
        Quirk::ModeIsReadOnly,
        Quirk::WantsTag("W/\"7\""),
        Quirk::WantsTag("\"7\""),
        Quirk::WantsTag(""),
        Quirk::WantsTag("*"),
        Quirk::PendingSettings,
        Quirk::BecomesATask,
        Quirk::Busy(503, "ServiceTemporarilyUnavailable"),
        Quirk::Busy(500, "IDRAC.2.8.SYS518"),
        Quirk::Busy(400, "iLO.2.15.InvalidOperationForSystemState"),
        Quirk::CutsConnections,
        Quirk::Resets(&["ForceOn", "GracefulShutdown"]),
        Quirk::Resets(&["PushPowerButton"]),
        Quirk::ResetsInActionInfo,
    ];
    std::thread::scope(|scope| {
        for (quirk, run) in quirks.map(|quirk| (quirk, scope.spawn(move || restart(quirk)))) {
            let (ended, bmc) = run.join().unwrap();
            assert_eq!((ended, &bmc.state().starts[..]), (Ok(()), &wanted[..]), "{quirk:?}");
        }
    });
}

#[test]
fn a_failure_never_leaves_off_a_machine_that_was_on() {
    for (quirk, words) in [
        (Quirk::RefusesNetboot, "PropertyNotWritable\nthe machine is on"),
        (Quirk::Resets(&["ForceOff", "ForceRestart"]), "none of its reset types switches it on"),
    ] {
        let (ended, bmc) = restart(quirk);
        assert!(
            ended.as_ref().is_err_and(|it| it.contains(words)) && bmc.state().is_on,
            "{ended:?}"
        );
    }
}

#[test]
fn tls_that_is_too_old_gets_the_advice_to_use_ipmi() {
    for (bits, options) in
        [(2048, "-tls1_1"), (2048, "-tls1_2 -cipher AES128-SHA"), (1024, "-tls1_2")]
    {
        let site = Site::new();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        site.run("openssl")
            .words(&format!(
                "req -x509 -newkey rsa:{bits} -nodes -subj /CN=bmc.test -keyout key -out cert"
            ))
            .ok();
        let words = format!(
            "s_server -www -cert cert -key key -accept 127.0.0.1:{port} -cipher ALL:@SECLEVEL=0 {options}"
        );
        let _server = site.run("openssl").words(&words).spawn();
        eventually("it listens", PATIENCE, || {
            TcpStream::connect(("127.0.0.1", port)).map(drop).map_err(|it| it.to_string())
        });
        let shown = site.run("openssl").words("x509 -in cert -noout -sha256 -fingerprint").out();
        let fingerprint = shown.split_once('=').unwrap().1;
        site.set_bmc(&format!("redfish: 'https://127.0.0.1:{port}', fingerprint: '{fingerprint}', user: a, password: {{env: BMC}}"));
        site.power("status").exits(1).says("its TLS is too old").says("use `ipmi`");
    }
}
