//! How a command ends when it cannot do its job.

use std::fmt;
use std::process::ExitCode;

use ironkeel_core::finding::{Finding, Id};

pub type Outcome<T = ExitCode> = Result<T, Failure>;

pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const CHANGES: u8 = 3;

/// Why a command failed, and its exit status.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    /// Empty if all has been said already.
    pub findings: Vec<Finding>,
    /// The last line: what state things are left in.
    pub closing: Option<Closing>,
}

/// The last line of a command that failed.
#[derive(Debug)]
pub enum Closing {
    /// Nothing was changed. The advice is empty, or a space and a sentence.
    Unchanged {
        advice: String,
    },
    Other(String),
}

impl fmt::Display for Closing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchanged { advice } => write!(f, "Nothing was changed.{advice}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl Failure {
    pub fn usage(finding: Finding) -> Self {
        Self { status: USAGE, ..finding.into() }
    }

    pub fn closing(self, text: impl Into<String>) -> Self {
        Self { closing: Some(Closing::Other(text.into())), ..self }
    }

    pub fn unchanged(self) -> Self {
        Self { closing: Some(Closing::Unchanged { advice: String::new() }), ..self }
    }

    /// Begins the last line with what an earlier part of the command has `done`.
    pub fn after(self, done: &str) -> Self {
        let rest = match &self.closing {
            Some(Closing::Unchanged { advice }) => format!("Nothing else was changed.{advice}"),
            Some(Closing::Other(text)) => text.clone(),
            None => String::new(),
        };
        self.closing(format!("{done} {rest}"))
    }
}

impl From<Vec<Finding>> for Failure {
    fn from(findings: Vec<Finding>) -> Self {
        Self { status: FAILED, findings, closing: None }
    }
}

impl From<Finding> for Failure {
    fn from(finding: Finding) -> Self {
        vec![finding].into()
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error
            .downcast::<Finding>()
            .unwrap_or_else(|error| Finding::error(Id::Failed, format!("{error:#}")))
            .into()
    }
}
