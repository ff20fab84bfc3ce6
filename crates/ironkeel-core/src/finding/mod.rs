//! Something wrong, with its cause and its fix.

mod catalog;
mod id;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use catalog::Id;
pub use id::manual_page;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Something that is wrong or needs attention, with its cause and its fix. It is also Ironkeel's
/// error type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    pub node: Option<String>,
    pub message: String,
    pub cause: Option<String>,
    pub fix: Option<String>,
    /// The last lines of the failing component.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    /// What `doctor` found that follows from this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consequences: Vec<Finding>,
}

impl Finding {
    pub fn error(id: Id, message: impl Into<String>) -> Self {
        Self {
            id,
            severity: Severity::Error,
            node: None,
            message: message.into(),
            cause: None,
            fix: None,
            log: Vec::new(),
            consequences: Vec::new(),
        }
    }

    pub fn warning(id: Id, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(id, message) }
    }

    pub fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

const SHOWN_CONSEQUENCES: usize = 6;

/// `{:#}` shows the id too.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        write!(f, "{label}: {}", self.message)?;
        if f.alternate() {
            write!(f, " [{}]", self.id)?;
        }
        let log = (!self.log.is_empty()).then(|| self.log.join("\n"));
        let more = self
            .consequences
            .len()
            .checked_sub(SHOWN_CONSEQUENCES + 1)
            .map(|more| format!("and {} more, which `-o json` lists", more + 1));
        let shown = self
            .consequences
            .iter()
            .take(SHOWN_CONSEQUENCES)
            .map(|finding| finding.message.clone());
        let so = Some(Vec::from_iter(shown.chain(more)).join("\n")).filter(|text| !text.is_empty());
        for (label, text) in
            [("cause:", &self.cause), ("log:", &log), ("so:", &so), ("fix:", &self.fix)]
        {
            if let Some(text) = text {
                write!(f, "\n  {label:<6} {}", text.trim_end().replace('\n', "\n         "))?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Finding {}
