//! `include`: other files' settings, with the cluster's own laid over them.
//!
//! The texts are put end to end, so that one span names a place in any of them.

use super::report::{Diagnostic, Report, line_and_column};
use super::yaml::{self, Entry, Node, Value};

const KEY: &str = "include";
const MOST_FILES: usize = 32;

/// A file that the cluster's file includes.
#[derive(Clone, Debug, PartialEq)]
pub struct Included {
    /// As written.
    pub path: String,
    pub text: String,
}

/// The cluster's file, and after it those that it includes.
pub struct Sources {
    pub text: String,
    /// Each with the offset of its text.
    pub files: Vec<(usize, Included)>,
}

impl Sources {
    /// The merged tree, which no longer has the key. There is none if any of the files is unusable.
    pub fn read(
        source: &str,
        read: impl Fn(&str) -> Result<String, String>,
    ) -> (Self, Option<Node>, Vec<Diagnostic>) {
        let (mut sources, mut report) =
            (Self { text: source.to_owned(), files: Vec::new() }, Report::new(source));
        let own = yaml::parse(source, &mut report);
        let (mut trees, mut diagnostics) = (Vec::new(), Vec::new());
        for (index, item) in own.iter().flat_map(listed).enumerate() {
            let loaded = match &item.value {
                Value::Null => continue,
                _ if index >= MOST_FILES => {
                    Err(format!("more than {MOST_FILES} files are included"))
                }
                Value::Scalar { text: path, .. } => {
                    read(path).map(|text| Included { path: path.clone(), text })
                }
                _ => Err("`include` takes the paths of files".to_owned()),
            };
            match loaded {
                Ok(file) => trees.push(sources.add(file, &mut diagnostics)),
                Err(why) => {
                    report.error_at(
                        &item.span,
                        why,
                        "name YAML files, by their paths from this file",
                    );
                    trees.push(None);
                }
            }
        }
        diagnostics.splice(0..0, report.finish());
        let trees: Option<Vec<Node>> = trees.into_iter().chain([own.map(without_key)]).collect();
        (
            sources,
            trees.and_then(|all| all.into_iter().reduce(|base, own| overlaid(&base, own))),
            diagnostics,
        )
    }

    fn add(&mut self, file: Included, diagnostics: &mut Vec<Diagnostic>) -> Option<Node> {
        self.text.push('\n');
        let (offset, mut report) = (self.text.len(), Report::new(&file.text));
        self.text += &file.text;
        let tree = yaml::parse(&file.text, &mut report).filter(|tree| {
            let fault = match (&tree.value, entry(tree)) {
                (_, Some(nested)) => Some((
                    &nested.key_span,
                    "an included file cannot include others",
                    "list them all in the cluster's file",
                )),
                (Value::Map(_), None) => None,
                _ => Some((
                    &tree.span,
                    "an included file must be a map",
                    "give it keys of `cluster.yaml`",
                )),
            };
            fault.inspect(|(span, message, hint)| report.error_at(span, *message, *hint)).is_none()
        });
        let moved = |it: Diagnostic| Diagnostic {
            span: it.span.start + offset..it.span.end + offset,
            ..it
        };
        diagnostics.extend(report.finish().into_iter().map(moved));
        self.files.push((offset, file));
        tree.map(|tree| shifted(&tree, offset))
    }

    /// Gives a diagnostic the file that it is in, and its place there.
    pub fn locate(&self, found: Diagnostic) -> Diagnostic {
        let Some((offset, file)) = self.files.iter().rfind(|(at, _)| *at <= found.span.start)
        else {
            return found;
        };
        let span = found.span.start - offset..found.span.end - offset;
        let (line, column) = line_and_column(&file.text, span.start);
        Diagnostic { file: Some(file.path.clone()), line, column, span, ..found }
    }
}

fn entry(tree: &Node) -> Option<&Entry> {
    let Value::Map(entries) = &tree.value else { return None };
    entries.iter().find(|it| it.key == KEY)
}

fn listed(tree: &Node) -> &[Node] {
    match entry(tree).map(|it| &it.node) {
        Some(Node { value: Value::List(items), .. }) => items,
        single => single.map(std::slice::from_ref).unwrap_or_default(),
    }
}

fn without_key(tree: Node) -> Node {
    let Value::Map(entries) = &tree.value else { return tree };
    Node { value: Value::Map(entries.iter().filter(|it| it.key != KEY).cloned().collect()), ..tree }
}

fn shifted(node: &Node, by: usize) -> Node {
    let entry = |it: &Entry| Entry {
        key: it.key.clone(),
        key_span: it.key_span.start + by..it.key_span.end + by,
        node: shifted(&it.node, by),
    };
    let value = match &node.value {
        Value::List(items) => Value::List(items.iter().map(|it| shifted(it, by)).collect()),
        Value::Map(entries) => Value::Map(entries.iter().map(entry).collect()),
        other => other.clone(),
    };
    Node { span: node.span.start + by..node.span.end + by, value }
}

/// Maps merge key by key. Anything else replaces, but for a key with nothing after it: a section
/// whose lines are all commented out must not switch the shared one off.
fn overlaid(base: &Node, own: Node) -> Node {
    match (&base.value, &own.value) {
        (Value::Map(shared), Value::Map(entries)) => {
            let merged = entries.iter().cloned().map(|it| {
                match shared.iter().find(|other| other.key == it.key) {
                    Some(other) => Entry { node: overlaid(&other.node, it.node), ..it },
                    None => it,
                }
            });
            let rest = shared.iter().filter(|it| entries.iter().all(|other| other.key != it.key));
            Node { value: Value::Map(merged.chain(rest.cloned()).collect()), ..own }
        }
        (_, Value::Null) if own.span.is_empty() => base.clone(),
        _ => own,
    }
}
