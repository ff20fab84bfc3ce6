//! How each machine's power is switched.

use super::nodes::required_secret;
use crate::config::machines;
use crate::config::report::Report;
use crate::model::boot::{Bmc, Login};
use crate::model::values::{self, Parsed, wrong};

pub fn bmc(path: &str, written: &machines::Bmc, report: &mut Report) -> Option<Bmc> {
    if !report.is_written(path) || report.was_dropped(path) {
        return None;
    }
    let key = |key: &str| format!("{path}.{key}");
    let fingerprint = report.optional(&key("fingerprint"), &written.fingerprint, values::sha256);
    let login = |report: &mut Report| {
        let user = report.required(&key("user"), &written.user, "admin", values::filled);
        let password =
            required_secret(&key("password"), &written.password, "{env: BMC_PASSWORD}", report);
        Some(Login { user: user?, password: password? })
    };
    match (&written.redfish, &written.ipmi, &written.command[..]) {
        (Some(_), None, []) => {
            let url = report.optional(&key("redfish"), &written.redfish, redfish);
            Some(Bmc::Redfish { login: login(report)?, url: url?, fingerprint })
        }
        (None, Some(_), []) => {
            let place = report.optional(&key("ipmi"), &written.ipmi, ipmi);
            let (login, (host, port)) = (login(report)?, place?);
            Some(Bmc::Ipmi { host, port, login, legacy_boot: written.legacy_boot })
        }
        (None, None, [program]) if program.contains(' ') => {
            report.error(
                &key("command"),
                "no shell splits this into words",
                "write a list, as in [./pdu, outlet7]",
            );
            None
        }
        (None, None, [_, ..]) => Some(Bmc::Command(written.command.clone())),
        _ => {
            report.error(
                path,
                "a BMC takes exactly one of `redfish`, `ipmi` and `command`",
                "keep or add one",
            );
            None
        }
    }
}

fn redfish(text: &str) -> Parsed<String> {
    match values::url(text)? {
        url if url.starts_with("https://") => Ok(url),
        _ => {
            wrong("over http, the BMC's password would travel in the clear".to_owned(), "use https")
        }
    }
}

fn ipmi(text: &str) -> Parsed<(String, u16)> {
    match values::endpoint(text, 623) {
        Ok((host, port)) if !text.contains("//") => Ok((host.url_host(), port)),
        _ => wrong(format!("`{text}` is not the address of a BMC"), "write a host, or host:port"),
    }
}

/// A command may serve every node, since it is told which one is meant.
pub fn is_same(one: &Bmc, other: &Bmc) -> bool {
    match (one, other) {
        (Bmc::Redfish { url, .. }, Bmc::Redfish { url: other, .. }) => url == other,
        (Bmc::Ipmi { host, port, .. }, Bmc::Ipmi { host: other, port: its, .. }) => {
            (host, port) == (other, its)
        }
        _ => false,
    }
}
