//! Collects diagnostics, and knows where in the file each key stands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;

use crate::finding::Severity;
use crate::model::values::Hint;

/// Bytes of the source.
pub type Span = Range<usize>;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// Its path as written, if it is in an included file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    pub hint: String,
    /// Its line holds a secret, and must not be shown.
    #[serde(skip)]
    pub hides_line: bool,
    #[serde(skip)]
    pub span: Span,
    /// Of the value that it is about, where that is known.
    #[serde(skip)]
    pub path: Option<String>,
}

/// A path names a value by its keys and indexes, as in `nodes.2.address`.
pub struct Report<'a> {
    source: &'a str,
    values: BTreeMap<String, Span>,
    keys: BTreeMap<String, Span>,
    /// Paths that already have their error.
    dropped: BTreeSet<String>,
    /// Lists that lost an item to an error.
    shortened: BTreeSet<String>,
    found: Vec<Diagnostic>,
    /// The file is another program's, whose templates and tags are no mistakes.
    pub foreign: bool,
}

/// Past this many, a file is not the one that was meant.
const MAX_DIAGNOSTICS: usize = 200;

impl<'a> Report<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            source,
            values: BTreeMap::new(),
            keys: BTreeMap::new(),
            dropped: BTreeSet::new(),
            shortened: BTreeSet::new(),
            found: Vec::new(),
            foreign: false,
        }
    }

    /// Goes on from what has been `found` in the same text.
    pub fn after(self, found: Vec<Diagnostic>) -> Self {
        Self { found, ..self }
    }

    pub fn place(&mut self, path: &str, span: &Span) {
        self.values.insert(path.to_owned(), span.clone());
    }

    pub fn place_key(&mut self, path: &str, span: &Span) {
        self.keys.insert(path.to_owned(), span.clone());
    }

    pub fn drop_path(&mut self, path: &str) {
        self.dropped.insert(path.to_owned());
    }

    /// The item's path passes to the next one, whose mistakes are its own.
    pub fn drop_item(&mut self, list: &str, item: &str) {
        self.dropped.remove(item);
        self.shortened.insert(list.to_owned());
    }

    /// Whether the value, one of its items, or something around it was dropped with an error.
    pub fn was_dropped(&self, path: &str) -> bool {
        self.shortened.contains(path) || ancestors(path).any(|path| self.dropped.contains(path))
    }

    pub fn error_at(&mut self, span: &Span, message: impl Into<String>, hint: impl Into<Hint>) {
        self.add(Severity::Error, span.clone(), None, message.into(), hint.into());
    }

    pub fn error(&mut self, path: &str, message: impl Into<String>, hint: impl Into<Hint>) {
        self.add(Severity::Error, self.span(path), Some(path), message.into(), hint.into());
    }

    pub fn key_error(&mut self, path: &str, message: impl Into<String>, hint: impl Into<Hint>) {
        let span = self.keys.get(path).cloned().unwrap_or_else(|| self.span(path));
        self.add(Severity::Error, span, Some(path), message.into(), hint.into());
    }

    pub fn warning(&mut self, path: &str, message: impl Into<String>, hint: impl Into<Hint>) {
        self.add(Severity::Warning, self.span(path), Some(path), message.into(), hint.into());
    }

    pub fn is_written(&self, path: &str) -> bool {
        self.values.contains_key(path)
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.found.sort_by_key(|found| found.span.start);
        // An anchor's mistake is met once for each alias.
        let mut seen = BTreeSet::new();
        self.found.retain(|found| seen.insert((found.span.start, found.message.clone())));
        self.found
    }

    /// The scalar itself, else its key, else the nearest thing around it.
    fn span(&self, path: &str) -> Span {
        let at = |path: &str| {
            let scalar = self.values.get(path).filter(|span| !span.is_empty());
            scalar.or(self.keys.get(path)).or(self.values.get(path)).cloned()
        };
        ancestors(path).find_map(at).unwrap_or(0..0)
    }

    fn add(
        &mut self,
        severity: Severity,
        span: Span,
        path: Option<&str>,
        message: String,
        hint: Hint,
    ) {
        let is_first_error = || {
            severity == Severity::Error && self.found.iter().all(|found| found.severity != severity)
        };
        if self.found.len() >= MAX_DIAGNOSTICS && !is_first_error() {
            return;
        }
        let (line, column) = line_and_column(self.source, span.start);
        let path = path.map(str::to_owned);
        let Hint { text: hint, is_secret: hides_line } = hint;
        self.found.push(Diagnostic {
            severity,
            file: None,
            line,
            column,
            message,
            hint,
            hides_line,
            span,
            path,
        });
    }
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| path.rsplit_once('.').map(|(parent, _)| parent))
}

pub fn line_and_column(source: &str, offset: usize) -> (usize, usize) {
    let before = source.get(..offset).unwrap_or(source);
    // To YAML, a lone carriage return ends a line too.
    let line = before.matches(['\n', '\r']).count() - before.matches("\r\n").count() + 1;
    (line, before.rsplit(['\n', '\r']).next().unwrap_or_default().chars().count() + 1)
}
