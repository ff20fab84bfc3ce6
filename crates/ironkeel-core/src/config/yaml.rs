//! YAML as a tree whose scalars keep their source text, so that `1.30` never becomes 1.3.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use super::report::{Diagnostic, Report, Span};

#[derive(Clone, Debug)]
pub struct Node {
    /// Of a list or a map: the empty span at its start.
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
    /// Already reported.
    Broken,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

const MAX_DEPTH: usize = 32;
/// Far above any real cluster, and far below what nested aliases can blow up to.
const MAX_VALUES: usize = 250_000;
/// A long value counts once for each so many bytes, since every alias copies it.
const VALUE_BYTES: usize = 64;
const TEMPLATE_HINT: &str = "Ironkeel fills in no templates: put the value itself here";

/// A list or map whose end has not come yet.
struct Open {
    start: usize,
    anchor: usize,
    values_before: usize,
    children: Vec<Node>,
}

/// Another program's file. What is a template or has a tag there is [`Value::Broken`].
pub fn parse_foreign(source: &str) -> Result<Node, Diagnostic> {
    let mut report = Report::new(source);
    report.foreign = true;
    let tree = parse(source, &mut report);
    match report.finish().into_iter().next() {
        Some(found) => Err(found),
        None => Ok(tree.unwrap_or(Node { span: 0..0, value: Value::Null })),
    }
}

pub fn parse(source: &str, report: &mut Report) -> Option<Node> {
    // The parser would take it for the end of the file.
    if let Some(start) = source.find('\0') {
        let hint = "the file is damaged, or not UTF-8: save it again as UTF-8";
        report.error_at(&(start..start + 1), "this is a NUL character, not text", hint);
        return None;
    }
    let too_large = |span: &Span, report: &mut Report| {
        report.error_at(span, "the file is nested too deeply, or holds too many values", format!("keep it within {MAX_DEPTH} levels and {MAX_VALUES} keys and values, aliases included"));
        None
    };
    // The parser may read all that is in brackets before it gives the first value.
    if let Some((start, _)) = source.match_indices([',', '[', '{']).nth(MAX_VALUES / 2) {
        return too_large(&(start..start), report);
    }
    // The parser counts characters; spans count bytes.
    let offsets: Vec<usize> = source.char_indices().map(|(offset, _)| offset).collect();
    let at = |marker: &Marker| offsets.get(marker.index()).copied().unwrap_or(source.len());
    let mut anchors: BTreeMap<usize, (Node, usize)> = BTreeMap::new();
    let mut stack: Vec<Open> = Vec::new();
    let mut documents = Vec::new();
    let mut values = 0;
    let mut misread = false;
    let mut marked_line = None;

    for item in Parser::new_from_str(source) {
        let (event, place) = match item {
            Ok(item) => item,
            Err(error) => {
                let start = at(error.marker());
                // Its cause has been named already.
                if misread || marked_line == Some(error.marker().line()) {
                    return None;
                }
                report.error_at(
                    &(start..start),
                    format!("this is not YAML: {}", error.info()),
                    syntax_hint(source, start),
                );
                return None;
            }
        };
        let span = at(&place.start)..at(&place.end);
        let aliased_depth = match &event {
            Event::Alias(anchor) => anchors.get(anchor).map_or(0, |(node, _)| depth(node)),
            _ => 0,
        };
        if stack.len() + aliased_depth > MAX_DEPTH || values > MAX_VALUES {
            return too_large(&span, report);
        }
        let (node, anchor, size) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let size = 1 + text.len() / VALUE_BYTES;
                values += size;
                // The parser gives a value that was left out the place of its neighbour.
                let span = if text.is_empty() && style == ScalarStyle::Plain {
                    span.start..span.start
                } else {
                    span
                };
                misread |= style == ScalarStyle::Plain && is_pasted(&text, &span, report);
                let value = scalar(&text, style, tag.as_deref(), &span, report);
                (Node { span, value }, anchor, size)
            }
            Event::Alias(anchor) => {
                let Some((node, size)) = anchors.get(&anchor).cloned() else {
                    report.error_at(
                        &span,
                        "this alias stands inside its own anchor",
                        "write the value out",
                    );
                    return None;
                };
                values += size;
                (node, 0, size)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                stack.push(Open {
                    start: span.start,
                    anchor,
                    values_before: values,
                    children: Vec::new(),
                });
                values += 1;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let open = stack.pop()?;
                let span = open.start..open.start;
                let value = if event == Event::SequenceEnd {
                    Value::List(open.children.into())
                } else if source[open.start..].starts_with("{{") {
                    marked_line = Some(place.start.line());
                    report.error_at(
                        &(open.start..open.start + 2),
                        "a template mark `{{ }}` was left here",
                        TEMPLATE_HINT,
                    );
                    Value::Broken
                } else if stack.iter().any(|outer| {
                    outer.start + 1 == open.start && source[outer.start..].starts_with("{{")
                }) {
                    // The inner braces of that mark.
                    Value::Broken
                } else {
                    map(open.children, source, report)
                };
                (Node { span, value }, open.anchor, values - open.values_before)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), size));
        }
        stack.last_mut().map_or(&mut documents, |open| &mut open.children).push(node);
    }

    if misread {
        return None;
    }
    documents.retain(|document| !matches!(document.value, Value::Null));
    match &documents[..] {
        [] => report.error_at(
            &(0..0),
            "the file is empty",
            "a cluster's file needs apiVersion, name, kubernetes and nodes",
        ),
        [_] => {}
        [_, second, ..] => report.error_at(
            &second.span,
            "a second YAML document starts here",
            "keep one cluster in a file",
        ),
    }
    documents.into_iter().next()
}

fn depth(node: &Node) -> usize {
    match &node.value {
        Value::List(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Map(entries) => {
            1 + entries.iter().map(|entry| depth(&entry.node)).max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// Reports what looks like a space, a quote or nothing, but is text to YAML. The tree is then not
/// the one that the user sees, so it is judged no further.
fn is_pasted(text: &str, span: &Span, report: &mut Report) -> bool {
    let unseen = |c: &char| {
        !c.is_ascii()
            && (c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
    };
    if let Some(c) = text.chars().find(unseen) {
        let message = format!("this holds the invisible character U+{:04X}", u32::from(c));
        report.error_at(span, message, "it often comes with pasted text: retype the line");
    } else if text.starts_with(['“', '”', '„', '‘', '’']) {
        report.error_at(span, "typographic quotes are not quotes to YAML", "use \" or ', or none");
    } else {
        return false;
    }
    true
}

fn scalar(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
    span: &Span,
    report: &mut Report,
) -> Value {
    let quoted = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
    // The line break that ends a block is not part of what its writer meant.
    let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
    let text = if is_block { text.trim_end_matches('\n') } else { text };
    let (tag, is_template) =
        (tag.filter(|tag| !tag.is_yaml_core_schema()), text.contains("{{") && text.contains("}}"));
    if report.foreign && (tag.is_some() || is_template) {
        Value::Broken
    } else if let Some(tag) = tag {
        report.error_at(
            span,
            format!("Ironkeel does not know the tag `!{}`", tag.suffix),
            "write the value itself, in quotes if it starts with `!`",
        );
        Value::Broken
    } else if is_template {
        report.error_at(span, "a template mark `{{ }}` was left here", TEMPLATE_HINT);
        Value::Broken
    } else if !quoted && matches!(text, "" | "~" | "null" | "Null" | "NULL") {
        Value::Null
    } else {
        Value::Scalar { text: text.to_owned(), quoted }
    }
}

/// Pairs up keys and values, and resolves the merge key `<<`.
fn map(children: Vec<Node>, source: &str, report: &mut Report) -> Value {
    let mut entries: Vec<Entry> = Vec::new();
    let mut merged: Vec<Node> = Vec::new();
    let mut keys = BTreeSet::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let after_key = source.get(key.span.end..).unwrap_or_default().trim_start();
        let is_bare = matches!(node.value, Value::Null) && !after_key.starts_with(':');
        match key.value {
            // In `{a: b,c}` and `{a:b}`, YAML sees keys with null values, which would just vanish.
            Value::Scalar { text, quoted: false } if is_bare => {
                let hint = match text.split_once(':') {
                    Some((meant, _)) => {
                        let node = Node { span: key.span.clone(), value: Value::Broken };
                        entries.push(Entry {
                            key: meant.to_owned(),
                            key_span: key.span.clone(),
                            node,
                        });
                        "put a space after the colon"
                    }
                    None if entries.is_empty() && text.contains('=') => {
                        "write a colon and a space in place of `=`"
                    }
                    None => "inside braces, a value that holds a comma needs quotes",
                };
                report.error_at(&key.span, format!("`{text}` is not `key: value`"), hint);
            }
            Value::Scalar { text, quoted: false } if text == "<<" => match node.value {
                Value::List(sources) => merged.extend(sources.iter().cloned()),
                _ => merged.push(node),
            },
            Value::Scalar { text, .. } if !keys.insert(text.clone()) => {
                report.error_at(
                    &key.span,
                    format!("`{text}` is given twice"),
                    "keep one of the two",
                );
            }
            Value::Scalar { text, .. } => {
                entries.push(Entry { key: text, key_span: key.span, node })
            }
            Value::Broken => {}
            _ => report.error_at(&key.span, "a key must be plain text", "write `key: value`"),
        }
    }
    for base in merged {
        let inherited = match base.value {
            Value::Map(inherited) => inherited,
            Value::Null => continue,
            // What this map lacks may have been meant to come from there.
            Value::Broken => return Value::Broken,
            _ => {
                report.error_at(
                    &base.span,
                    "`<<` merges only maps",
                    "write `<<: *anchor`, with the anchor of a map",
                );
                return Value::Broken;
            }
        };
        for entry in inherited.iter() {
            if keys.insert(entry.key.clone()) {
                entries.push(entry.clone());
            }
        }
    }
    Value::Map(entries.into())
}

fn syntax_hint(source: &str, at: usize) -> &'static str {
    let start = source[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = source[start..].lines().next().unwrap_or_default();
    if line.contains("{{") || line.contains("{%") {
        TEMPLATE_HINT
    } else if line.contains('\t') {
        "indent with spaces, not tabs"
    } else if source[..start + line.len()].lines().rev().take(2).any(|line| line.contains('\u{a0}'))
    {
        "this line or the one before holds a no-break space, as pasted text does: retype its spaces"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the text"
    } else if source[at..].starts_with("*.") {
        "put a name that starts with `*` in quotes"
    } else {
        "check the indentation, brackets and quotes of this line and the one before it"
    }
}
