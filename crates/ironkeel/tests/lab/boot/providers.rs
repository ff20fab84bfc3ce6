//! Stand-ins for the APIs of Hetzner and OVHcloud, and what their failures lead to.

use base64::Engine;
use serde_json::{Value, json};

use super::power::{PASSWORD, Site};
use super::stand_in::{Call, Reply, StandIn, reply, reply_with};
use crate::harness::{IRONKEEL, Run, text};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const KEY_FINGERPRINT: &str = "56:29:99:a4:5d:ed:ac:95:c1:f5:88:82:90:5d:dd:10";
/// OVHcloud's clock is this far ahead.
const LEAD: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Hetzner,
    Ovh,
}

/// One rented server, and its account.
#[derive(Default)]
pub struct Account {
    pub address: String,
    /// Its next boot is the rescue system, with this key.
    pub rescue: Option<String>,
    pub resets: usize,
    /// The fingerprint that Hetzner names for the last rescue system.
    pub host_key: Option<String>,
    /// How often that was asked for.
    pub questions: usize,
    pub loader: Option<String>,
    pub refused_logins: usize,
    /// So many requests are still over the limit.
    pub limited: usize,
    pub fails_to_reset: bool,
    keys: Vec<Value>,
    polls: usize,
}

impl Kind {
    pub fn start(self, address: &str) -> StandIn<Account> {
        let account = Account { address: address.to_owned(), ..Account::default() };
        StandIn::start(account, if self == Self::Hetzner { hetzner } else { ovh })
    }

    /// What a node's `bmc` holds. Its secrets are in `BMC`.
    pub fn keys(self, api: &StandIn<Account>, number: u8) -> String {
        let own = match self {
            Self::Hetzner => format!("hetzner: {number}, user: '#ws+a', password: {{env: BMC}}"),
            Self::Ovh => format!(
                "ovh: ns{number}.test, applicationKey: app, applicationSecret: {{env: BMC}}, consumerKey: {{env: BMC}}"
            ),
        };
        format!("{own}, endpoint: '{}', fingerprint: '{}'", api.url, api.fingerprint)
    }
}

fn hetzner(account: &mut Account, call: &Call) -> Reply {
    let error = |status, code: &str| {
        let error = json!({"status": status, "code": code, "message": "no", "max_request": 50, "interval": 3600});
        reply_with(status, &[("Retry-After", "0")], json!({"error": error}))
    };
    let form = |name: &str| {
        form_urlencoded::parse(call.body.as_bytes())
            .find(|it| it.0 == name)
            .map(|it| it.1.into_owned())
    };
    let login = base64::prelude::BASE64_STANDARD.encode(format!("#ws+a:{PASSWORD}"));
    if call.header("Authorization") != format!("Basic {login}") {
        account.refused_logins += 1;
        return error(401, "UNAUTHORIZED");
    } else if let Some(left) = account.limited.checked_sub(1) {
        account.limited = left;
        return error(403, "RATE_LIMIT_EXCEEDED");
    }
    let body = match call.line.as_str() {
        "GET /reset/1" => {
            json!({"reset": {"server_ip": account.address, "type": ["sw", "hw", "man"], "operating_status": "not supported"}})
        }
        "POST /reset/1" if account.fails_to_reset => return error(500, "RESET_FAILED"),
        "POST /reset/1" if form("type")? == "hw" => {
            account.resets += 1;
            json!({"reset": {"type": "hw"}})
        }
        "GET /key" if !account.keys.is_empty() => json!(account.keys),
        "POST /key" if !account.keys.is_empty() => return error(409, "KEY_ALREADY_EXISTS"),
        "POST /key" => {
            let key = json!({"name": form("name")?, "data": form("data")? + " a comment", "fingerprint": KEY_FINGERPRINT});
            account.keys.push_mut(json!({"key": key})).clone()
        }
        "GET /boot/1/rescue" => {
            json!({"rescue": {"active": account.rescue.is_some(), "host_key": []}})
        }
        "POST /boot/1/rescue" if account.rescue.is_some() => {
            return error(409, "BOOT_ALREADY_ENABLED");
        }
        "POST /boot/1/rescue"
            if form("os")? == "linux" && form("authorized_key[]")? == KEY_FINGERPRINT =>
        {
            account.rescue = Some(text(&account.keys[0]["key"]["data"]).to_owned());
            json!({"rescue": {"active": true, "password": "secret", "host_key": []}})
        }
        "DELETE /boot/1/rescue" => json!({"rescue": {"active": account.rescue.take().is_none()}}),
        "GET /boot/1/rescue/last" if let Some(key) = &account.host_key => {
            account.questions += 1;
            json!({"rescue": {"host_key": [{"key": {"fingerprint": key.trim_start_matches("SHA256:"), "type": "ED25519"}}]}})
        }
        _ => return error(404, "NOT_FOUND"),
    };
    reply(200, body)
}

fn ovh(account: &mut Account, call: &Call) -> Reply {
    let now = ironkeel_wire::system::now() + LEAD;
    if call.line == "GET /auth/time" {
        return reply(200, json!(now));
    }
    let ((method, path), time) = (call.line.split_once(' ')?, call.header("X-Ovh-Timestamp"));
    let signed = format!(
        "{PASSWORD}+{PASSWORD}+{method}+https://{}{path}+{}+{time}",
        call.header("Host"),
        call.body
    );
    let signature = format!("$1${:.40}", Run::new("sha1sum").input(signed).out());
    let sent =
        ["Application", "Consumer", "Signature"].map(|name| call.header(&format!("X-Ovh-{name}")));
    if sent != ["app", PASSWORD, &signature] || (time.parse::<i64>().ok()? - now).abs() > LEAD / 2 {
        account.refused_logins += 1;
        return reply(
            400,
            json!({"errorCode": "INVALID_SIGNATURE", "message": "Invalid signature"}),
        );
    } else if let Some(left) = account.limited.checked_sub(1) {
        account.limited = left;
        return reply_with(429, &[("Retry-After", "0")], json!({"message": "Too many requests"}));
    }
    let body = match (method, path.strip_prefix("/dedicated/server/ns1.test")?) {
        ("GET", "") => json!({"ip": account.address, "powerState": "poweron"}),
        ("GET", "/boot?bootType=harddisk") => json!([1]),
        ("GET", "/boot?bootType=rescue") => json!([46371, 230242, 300000]),
        ("GET", "/boot/230242") => json!({"kernel": "rescue12-customer"}),
        ("GET", "/boot/46371" | "/boot/300000") => json!({"kernel": "rescue-customer-windows"}),
        ("PUT", "") => {
            let change = call.json();
            account.rescue =
                (change["bootId"] == 230242).then(|| text(&change["rescueSshKey"]).to_owned());
            account.loader =
                change["efiBootloaderPath"].as_str().map(str::to_owned).or(account.loader.take());
            Value::Null
        }
        ("POST", "/reboot") => {
            account.polls = 0;
            json!({"taskId": 9, "status": "init"})
        }
        ("GET", "/task/9") => {
            account.polls += 1;
            match account.polls {
                1 => return reply(404, json!({"message": "no such task"})),
                _ if account.fails_to_reset => {
                    json!({"status": "ovhError", "comment": "RESET_FAILED"})
                }
                _ => {
                    account.resets += 1;
                    json!({"status": "done"})
                }
            }
        }
        _ => return reply(404, json!({"message": "no such object"})),
    };
    reply(200, body)
}

#[test]
fn a_failure_is_named_and_leaves_the_boot_on_the_disk() {
    for kind in [Kind::Hetzner, Kind::Ovh] {
        let (site, api) = (Site::new(), kind.start("203.0.113.21"));
        site.set_bmc(&kind.keys(&api, 1));
        let rescue = |last: u8| {
            site.with_switch(async |it| {
                it.provider()?.start_rescue([203, 0, 113, last].into(), &[KEY.to_owned()]).await
            })
        };
        let fails = |last, words: &str| {
            let error = rescue(last).unwrap_err();
            let state = api.state();
            assert!(
                error.contains(words) && state.rescue.is_none() && state.resets == 0,
                "{kind:?}: {error}"
            );
        };
        fails(22, "main address is 203.0.113.21");
        let own = std::mem::replace(&mut api.state().address, "203.0.113.99".to_owned());
        site.power("cycle --yes").exits(1).says("main address is 203.0.113.99");
        api.state().address = own;
        api.state().limited = 100;
        fails(21, if kind == Kind::Hetzner { "allows 50 such requests in 3600 s" } else { "429" });
        assert_eq!(api.state().limited, 91, "its tries are bounded");
        api.state().limited = 0;
        api.state().fails_to_reset = true;
        fails(21, "RESET_FAILED");

        api.state().fails_to_reset = false;
        api.state().limited = 3;
        rescue(21).unwrap();
        let state = api.state();
        assert!(state.rescue.as_ref().is_some_and(|key| key.starts_with(KEY)) && state.resets == 1);
    }
}

#[test]
fn a_wrong_login_is_tried_once_however_many_nodes_have_it() {
    for kind in [Kind::Hetzner, Kind::Ovh] {
        let (site, api) = (Site::new(), kind.start("203.0.113.21"));
        let node = |n| {
            format!(
                "\n  - {{name: n{n}, address: 203.0.113.2{n}, roles: [controller, worker], bmc: {{{}}}}}",
                kind.keys(&api, n)
            )
        };
        let nodes = String::from_iter((1..=5).map(node));
        site.write("cluster.yaml", &format!("apiVersion: ironkeel/v1\nname: prod\nkubernetes: {{version: 1.34.3}}\nnodes:{nodes}\n"));
        let status = site.run(IRONKEEL).words("power status n1 n2 n3 n4 n5").env("BMC", "guess");
        status.exits(1).says("refuses the").never_says("guess");
        assert_eq!(api.state().refused_logins, 1, "{kind:?}");
    }
}
