//! For whom this process works. The node services work for nobody.

use std::sync::OnceLock;

/// How the SSH handshake passes on `USER@HOST`.
pub const VARIABLE: &str = "IRONKEEL_OPERATOR";
const LONGEST: usize = 100;

pub struct Caller {
    /// As the operator's side gives them. Only sshd's log proves who logged in.
    pub user: String,
    pub host: String,
    pub is_read_only: bool,
}

static CALLER: OnceLock<Caller> = OnceLock::new();

pub fn set(operator: &str, is_read_only: bool) {
    let operator = String::from_iter(operator.chars().filter(|it| !it.is_control()).take(LONGEST));
    let (user, host) = operator.rsplit_once('@').unwrap_or((&operator, ""));
    CALLER.get_or_init(|| Caller { user: user.to_owned(), host: host.to_owned(), is_read_only });
}

pub fn get() -> Option<&'static Caller> {
    CALLER.get()
}

pub fn is_read_only() -> bool {
    get().is_some_and(|it| it.is_read_only)
}

/// The user that the API's audit log shows.
pub fn api_user() -> String {
    match get() {
        None => "ironkeel:agent".to_owned(),
        Some(Caller { user, host, is_read_only: true }) => {
            format!("ironkeel:read-only:{user}@{host}")
        }
        Some(Caller { user, host, .. }) => format!("ironkeel:operator:{user}@{host}"),
    }
}
