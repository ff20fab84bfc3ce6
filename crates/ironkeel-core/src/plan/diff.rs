//! How a wanted file differs from the one that was found.

use serde_json::Value;
use similar::TextDiff;

use crate::base::redact;
use crate::observed::{FileState, Observation};
use crate::render::spec::{Content, File};

pub fn is_current(file: &File, found: &Observation) -> bool {
    found.files.get(&file.path).is_some_and(|state| match file.content {
        // Whatever is there stays, unless it is Ironkeel's own link to another version.
        Content::DefaultLink(_)
            if !state
                .text
                .as_ref()
                .is_some_and(|text| text.contains(crate::model::layout::OPT)) =>
        {
            true
        }
        // Comparing is cheaper than hashing.
        Content::Text(ref text) if state.text.as_ref() == Some(text) => has_access(file, state),
        _ => state.digest == file.digest() && (file.is_link() || has_access(file, state)),
    })
}

/// Whether [`crate::observed::kube::project`] would give `wanted` back, found without building anything.
pub fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            wanted.iter().all(|(key, wanted)| live.get(key).is_some_and(|live| holds(live, wanted)))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| live.iter().any(|live| holds(live, wanted)))
        }
        _ => live == wanted,
    }
}

fn has_access(file: &File, state: &FileState) -> bool {
    state.mode == file.mode && state.owner == file.owner
}

pub fn of_files(files: &[File], found: &Observation) -> Vec<String> {
    files.iter().map(|file| of_file(file, found.files.get(&file.path))).collect()
}

fn of_file(file: &File, state: Option<&FileState>) -> String {
    let path = &file.path;
    match (state, file.shown()) {
        (Some(state), _) if state.digest == file.digest() => {
            format!(
                "{path}: {} {:04o} becomes {} {:04o}\n",
                state.owner, state.mode, file.owner, file.mode
            )
        }
        (_, None) => format!("{path}: secret, not shown\n"),
        (Some(_), Some(text)) if text == crate::render::KEYS_TO_COME => {
            format!("{path}: keeps its keys\n")
        }
        (state, Some(text)) => {
            let old = state.map(|state| state.text.as_deref().unwrap_or_default());
            let (shown_old, shown) = (old.map(redact::settings), redact::settings(&text));
            let diff = unified(path, shown_old.as_deref(), &shown);
            let is_masked = |line: &&str| !shown.contains(line);
            let is_new = |line: &str| old.is_some_and(|old| !old.contains(line));
            match shown != text && text.split_inclusive('\n').filter(is_masked).any(is_new) {
                true => format!("{diff}{path}: a secret changes, and is not shown\n"),
                false => diff,
            }
        }
    }
}

pub fn unified(name: &str, old: Option<&str>, new: &str) -> String {
    // An install has thousands of new files, which need no comparing.
    let lines = new.bytes().filter(|byte| *byte == b'\n').count();
    match old {
        None if new.ends_with('\n') && lines > 1 && !new.contains('\r') => {
            let mut head = format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1,{lines} @@\n");
            head.reserve(new.len() + lines);
            new.split_inclusive('\n').fold(head, |diff, line| diff + "+" + line)
        }
        _ => compared(name, old, new),
    }
}

fn compared(name: &str, old: Option<&str>, new: &str) -> String {
    let diff = TextDiff::from_lines(old.unwrap_or_default(), new);
    diff.unified_diff()
        .context_radius(2)
        .header(old.map_or("/dev/null", |_| name), name)
        .to_string()
}

#[test]
fn a_new_file_reads_as_if_it_had_been_compared() {
    for text in ["", "a\n", "a\n\nb\n", "a\nb", "a\rb\nc\n"] {
        assert_eq!(unified("x", None, text), compared("x", None, text));
    }
}
