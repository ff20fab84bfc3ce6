//! How the catalog becomes the type [`Id`], and what is done with an id.

use std::cmp::Ordering;
use std::fmt;

use super::catalog::{Id, SECTIONS};
use crate::base::text::closest;

/// A part of the catalog, and of the manual's page.
pub(super) struct Section {
    pub title: &'static str,
    pub introduction: &'static str,
    /// Each id with its meaning, and what to do.
    pub entries: &'static [(Id, &'static str, &'static str)],
}

macro_rules! catalog {
    ($($title:literal, $introduction:literal {
        $($name:ident = $id:literal, $meaning:literal, $remedy:literal;)*
    })*) => {
        /// The kind of a finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum Id {
            $($(#[doc = $meaning] #[serde(rename = $id)] $name,)*)*
        }

        impl Id {
            /// As it is shown, and as `--skip-check` takes it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$name => $id,)*)*
                }
            }
        }

        pub(super) const SECTIONS: &[super::id::Section] = &[$(super::id::Section {
            title: $title,
            introduction: $introduction,
            entries: &[$((Id::$name, $meaning, $remedy)),*],
        }),*];
    };
}
pub(super) use catalog;

/// The section whose findings can be skipped.
const CHECKS: &Section = &SECTIONS[1];

impl Id {
    pub fn all() -> impl Iterator<Item = Self> {
        SECTIONS.iter().flat_map(|section| section.entries).map(|(id, ..)| *id)
    }

    pub fn is_skippable(self) -> bool {
        CHECKS.entries.iter().any(|(id, ..)| *id == self)
    }

    /// Reads the id of a check. The error has a message and a hint.
    pub fn of_check(text: &str) -> Result<Self, (String, String)> {
        let checks = CHECKS.entries.iter().map(|(id, ..)| id.as_str());
        let hint = match (Self::all().find(|id| id.as_str() == text), closest(text, checks)) {
            (Some(id), _) if id.is_skippable() => return Ok(id),
            (Some(_), _) => {
                let message = format!("`{text}` is not a check that can be skipped");
                return Err((message, "fix it instead".to_owned()));
            }
            (None, Some(meant)) => format!("did you mean `{meant}`?"),
            (None, None) => "`ironkeel check` shows each finding's id".to_owned(),
        };
        Err((format!("there is no check `{text}`"), hint))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// By name, so that the order of the catalog changes no output.
impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The whole catalog, in Markdown.
pub fn manual_page() -> String {
    let mut page = String::new();
    for Section { title, introduction, entries } in SECTIONS {
        page += &format!(
            "\n## {title}\n\n{introduction}\n\n| Id | Meaning | What to do |\n|---|---|---|\n"
        )
        .replace("\n\n\n\n", "\n\n");
        page.extend(
            entries
                .iter()
                .map(|(id, meaning, remedy)| format!("| `{id}` | {meaning} | {remedy} |\n")),
        );
    }
    page
}
