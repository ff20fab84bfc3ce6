//! The host's accounts. A static executable cannot load the C library's modules for names, so this
//! reads `/etc/passwd`, and asks `getent` for the rest, such as Flatcar's own `etcd`.

use anyhow::{Context, Result};

use super::{disk, process};

/// The exit status of `getent` for a key that it does not know.
const NOT_FOUND: i32 = 2;

#[derive(Debug, PartialEq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

/// `key` is a name or a number.
fn among(passwd: &str, key: &str) -> Option<Account> {
    passwd.lines().find_map(|line| match Vec::from_iter(line.split(':'))[..] {
        [name, _, uid, gid, ..] if name == key || uid == key => {
            Some(Account { name: name.to_owned(), uid: uid.parse().ok()?, gid: gid.parse().ok()? })
        }
        _ => None,
    })
}

pub fn find(key: &str) -> Result<Option<Account>> {
    let local = among(&disk::read("/etc/passwd")?.unwrap_or_default(), key);
    if local.is_some() || process::find("getent").is_none() {
        return Ok(local);
    }
    match process::command("getent", &["passwd", key]).output() {
        Ok(output) if output.status.code() == Some(NOT_FOUND) => Ok(None),
        output => Ok(among(&process::checked("getent", output)?, key)),
    }
}

/// Or the number, if no account has it.
pub fn name_of(uid: u32) -> Result<String> {
    Ok(find(&uid.to_string())?.map_or(uid.to_string(), |account| account.name))
}

/// A system account, made if it is missing.
pub fn ensure(name: &str) -> Result<Account> {
    if let Some(account) = find(name)? {
        return Ok(account);
    }
    let line = format!("u {name} - \"{name}, run by Ironkeel\"");
    let made = process::command("systemd-sysusers", &["--inline", &line]).output();
    process::checked("systemd-sysusers", made)?;
    find(name)?.with_context(|| format!("systemd-sysusers did not make the account {name}"))
}

#[test]
fn an_account_is_found_by_name_or_number_and_never_by_its_group() {
    let passwd = "+::::::\nroot:x:0:0::/root:/bin/sh\netcd:x:232:233::/:/sbin/nologin\n";
    let etcd = Some(Account { name: "etcd".to_owned(), uid: 232, gid: 233 });
    assert_eq!([among(passwd, "etcd"), among(passwd, "233")], [etcd, None]);
    assert_eq!(among(passwd, "0").unwrap().name, "root");
}
