//! Every finding's id, with what it means. The manual's page of findings is made from this.

mod boot;
mod changes;
mod checks;
mod cluster;
mod keys;
mod site;
mod ssh;
mod usage;

use crate::base::text::closest;

/// The id, its meaning, and what to do.
type Entry = (&'static str, &'static str, &'static str);

/// Each with its title and introduction.
const SECTIONS: [(&str, &str, &[Entry]); 8] = [
    ("Reaching a host", "", ssh::ENTRIES),
    (
        "Checks",
        "`check`, `apply` and `doctor` look for these. Each can be [skipped](diagnosis.md#skipping-a-check).",
        checks::ENTRIES,
    ),
    ("A running cluster", "`doctor` reports these, and `status` some of them.", cluster::ENTRIES),
    ("Changes", "", changes::ENTRIES),
    ("Keys and backups", "", keys::ENTRIES),
    ("The site and add-ons", "", site::ENTRIES),
    ("Blank machines", "", boot::ENTRIES),
    ("Using the commands", "", usage::ENTRIES),
];

pub fn ids() -> impl Iterator<Item = &'static str> {
    SECTIONS.iter().flat_map(|(.., entries)| *entries).map(|(id, ..)| *id)
}

pub fn has(id: &str) -> bool {
    ids().any(|known| known == id)
}

/// Fails with a message and a hint unless `id` is that of a check.
pub fn skippable(id: &str) -> Result<String, (String, String)> {
    let checks = || checks::ENTRIES.iter().map(|(id, ..)| *id);
    match closest(id, checks()) {
        Some(known) if known == id => Ok(id.to_owned()),
        _ if has(id) => Err((
            format!("`{id}` is not a check that can be skipped"),
            "mend it instead".to_owned(),
        )),
        Some(meant) => {
            Err((format!("there is no check `{id}`"), format!("did you mean `{meant}`?")))
        }
        None => Err((
            format!("there is no check `{id}`"),
            "`ironkeel check` shows each finding's id".to_owned(),
        )),
    }
}

/// In Markdown.
pub fn page() -> String {
    let mut page = String::new();
    for (title, introduction, entries) in SECTIONS {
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
