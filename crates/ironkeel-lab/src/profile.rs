//! The kinds of host that people have, each made from Debian's packages.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Profile {
    #[default]
    Plain,
    /// Like Ubuntu Server.
    UfwApparmor,
    /// Like Rocky Linux or RHEL.
    FirewalldSelinux,
}

impl Profile {
    /// The packages that a container can carry.
    pub fn packages(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &[],
            Self::UfwApparmor => &["ufw", "sudo-rs", "rust-coreutils", "needrestart"],
            Self::FirewalldSelinux => &["firewalld"],
        }
    }

    /// Those that need a kernel or a network interface of their own.
    pub fn machine_packages(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["apparmor"],
            Self::UfwApparmor => &["apparmor", "netplan.io", "systemd-resolved"],
            Self::FirewalldSelinux => {
                &["network-manager", "selinux-policy-default", "policycoreutils", "selinux-utils"]
            }
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// `HOST` or `HOST=PROFILE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Choice {
    pub host: String,
    pub profile: Profile,
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, name) = text.split_once('=').unwrap_or((text, "plain"));
        let profile = Profile::from_str(name, false).map_err(|_| {
            let all = Vec::from_iter(Profile::value_variants().iter().map(Profile::to_string));
            format!("there is no profile {name:?}: choose one of {}", all.join(", "))
        })?;
        Ok(Self { host: host.to_owned(), profile })
    }
}

impl TryFrom<String> for Choice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Choice> for String {
    fn from(choice: Choice) -> Self {
        format!("{}={}", choice.host, choice.profile)
    }
}

#[test]
fn a_host_alone_is_plain() {
    let read = |text: &str| text.parse::<Choice>().map(String::from);
    assert_eq!(read("cp1").unwrap(), "cp1=plain");
    assert_eq!(read("w1=ufw-apparmor").unwrap(), "w1=ufw-apparmor");
    assert!(read("w1=ubuntu").unwrap_err().ends_with("plain, ufw-apparmor, firewalld-selinux"));
}
