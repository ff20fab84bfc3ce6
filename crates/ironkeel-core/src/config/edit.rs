//! Changes one value in the text of a file, and leaves its comments, order and other keys alone.
//!
//! Each result is read back, and is given only if that value is all that changed.

use serde_json::{Map, Value as Json};

use super::outline::{self, Item, Shape, past_colon};
use super::report::{Report, Span};
use super::yaml::{self, Node, Value};
use crate::base::text::list;

/// Whatever it holds, it stays one value.
pub(crate) fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && !text.eq_ignore_ascii_case("null")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./@".contains(c));
    if is_plain { text.to_owned() } else { Json::from(text).to_string() }
}

/// On one line.
pub(crate) fn flow(value: &Json) -> String {
    match value {
        Json::String(text) => scalar(text),
        Json::Array(items) => format!("[{}]", list(items.iter().map(flow))),
        Json::Object(entries) => {
            let entry =
                |(key, value): (&String, &Json)| format!("{}: {}", scalar(key), flow(value));
            format!("{{{}}}", list(entries.iter().map(entry)))
        }
        other => other.to_string(),
    }
}

/// What the file says, valid or not, with every scalar as text. `None` if it is not a YAML map.
pub fn values(source: &str) -> Option<Json> {
    fn json(node: &Node) -> Json {
        match &node.value {
            Value::Null | Value::Broken => Json::Null,
            Value::Scalar { text, .. } => text.as_str().into(),
            Value::List(items) => items.iter().map(json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|it| (it.key.clone(), json(&it.node))).collect()
            }
        }
    }
    let tree = yaml::parse(source, &mut Report::new(source))?;
    Some(json(&tree)).filter(Json::is_object)
}

/// Without what stands for absent.
fn tidy(value: &Json) -> Json {
    let kept = match value {
        Json::Array(items) => items.iter().map(tidy).collect(),
        Json::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| (key.clone(), tidy(value)));
            entries.filter(|(_, value)| !value.is_null()).collect()
        }
        Json::Bool(_) | Json::Number(_) => value.to_string().into(),
        other => other.clone(),
    };
    if kept.as_object().is_some_and(Map::is_empty) { Json::Null } else { kept }
}

/// `path` holds keys and indexes. An index just past a list appends, and a null `value` removes.
/// Lines must end in `\n` alone.
pub fn set(source: &str, path: &[Json], value: &Json) -> Result<String, &'static str> {
    let whole = set_whole(source, path, value)?;
    let by_entries = value.as_object().and_then(|entries| set_entries(source, path, entries));
    Ok(by_entries.filter(|text| values(text) == values(&whole)).unwrap_or(whole))
}

/// Changes a map that is there entry by entry, so that each comment stays on its line. A new key
/// takes the place of one that has gone, as when a name is being typed over.
fn set_entries(source: &str, path: &[Json], wanted: &Map<String, Json>) -> Option<String> {
    let root = outline::read(source)?;
    let map = path.iter().try_fold(&root, Item::child)?;
    let Shape::Map(entries) = &map.shape else { return None };
    let below = |key: &str| [path, &[key.into()]].concat();
    let Some((key, value)) = entries.iter().find(|(key, _)| !wanted.keys().any(|it| key.is(it)))
    else {
        let set =
            |text: String, (key, value): (&String, &Json)| set(&text, &below(key), value).ok();
        return wanted.iter().try_fold(source.to_owned(), set);
    };
    let editor = Editor { source, removes: true };
    let (span, text) = match wanted.keys().find(|it| entries.iter().all(|(key, _)| !key.is(it))) {
        Some(new) => (key.span.clone(), scalar(new)),
        None if map.bracketed => {
            let spans = Vec::from_iter(entries.iter().map(|(key, it)| key.span.start..it.span.end));
            editor.cut(&spans, spans.iter().position(|it| it.start == key.span.start)?)
        }
        None => editor.drop_entry(key, value)?,
    };
    let edited = [source.get(..span.start)?, &text, source.get(span.end..)?].concat();
    // Each pass must leave one stray key less, or this would not end.
    let root = outline::read(&edited)?;
    let Shape::Map(now) = &path.iter().try_fold(&root, Item::child)?.shape else { return None };
    let strays = |entries: &[(Item, Item)]| {
        entries.iter().filter(|(key, _)| !wanted.keys().any(|it| key.is(it))).count()
    };
    (strays(now) < strays(entries)).then(|| set_entries(&edited, path, wanted))?
}

fn set_whole(source: &str, path: &[Json], value: &Json) -> Result<String, &'static str> {
    let before = values(source).ok_or("fix the YAML first")?;
    let mut wanted = before.clone();
    put(&mut wanted, path, value).ok_or("the file has no such entry")?;
    let wanted = tidy(&wanted);
    if wanted == tidy(&before) {
        return Ok(source.to_owned());
    }
    let editor = Editor { source, removes: value.is_null() };
    let splice = outline::read(source).and_then(|root| editor.within(&root, path, &wanted));
    let edited = splice.and_then(|(span, text)| {
        Some([source.get(..span.start)?, &text, source.get(span.end..)?].concat())
    });
    edited.filter(|text| values(text).is_some_and(|now| same(&tidy(&now), &wanted))).ok_or(
        "this cannot be set by itself, as when an anchor shares it or it holds `{{ }}`: change the YAML",
    )
}

/// A list with no dashes left reads as null.
fn same(found: &Json, wanted: &Json) -> bool {
    match (found, wanted) {
        (Json::Null, Json::Array(items)) => items.is_empty(),
        (Json::Null, Json::Object(entries)) => entries.values().all(|it| same(found, it)),
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            a.keys().chain(b.keys()).all(|key| same(&found[key], &wanted[key]))
        }
        _ => found == wanted,
    }
}

fn put(place: &mut Json, path: &[Json], value: &Json) -> Option<()> {
    let Some((step, rest)) = path.split_first() else {
        *place = value.clone();
        return Some(());
    };
    if let Some(key) = step.as_str() {
        if !place.is_object() {
            *place = Map::new().into();
        }
        return put(&mut place[key], rest, value);
    }
    // One item may stand for its list.
    if !place.is_array() {
        *place = Some(place.take()).filter(|it| !it.is_null()).into_iter().collect();
    }
    let (items, index) = (place.as_array_mut()?, usize::try_from(step.as_u64()?).ok()?);
    if rest.is_empty() && value.is_null() {
        return (index < items.len()).then(|| drop(items.remove(index)));
    } else if index == items.len() {
        items.push(Json::Null);
    }
    put(items.get_mut(index)?, rest, value)
}

/// Text to put in the place of a span.
type Splice = (Span, String);

struct Editor<'a> {
    source: &'a str,
    removes: bool,
}

impl Editor<'_> {
    /// The smallest change that makes `item` say `wanted`. `None` if it must be written anew.
    fn within(&self, item: &Item, path: &[Json], wanted: &Json) -> Option<Splice> {
        let (step, rest) = path.split_first()?;
        match (&item.shape, step) {
            (Shape::Map(entries), Json::String(key)) if !entries.is_empty() => {
                let wanted = &wanted[key];
                let Some(index) = entries.iter().position(|(name, _)| name.is(key)) else {
                    return self.add_entry(item, entries, key, wanted);
                };
                let (name, value) = &entries[index];
                if wanted.is_null() && item.bracketed {
                    let spans = entries.iter().map(|(key, value)| key.span.start..value.span.end);
                    return Some(self.cut(&Vec::from_iter(spans), index));
                }
                if let Some(line) =
                    self.lone_line(name, value).filter(|_| wanted.is_null() && index > 0)
                {
                    return Some((line, String::new()));
                }
                let inner = self
                    .within(value, rest, wanted)
                    .filter(|_| !(wanted.is_null() && value.bracketed));
                // An emptied key stays, with its place and its comment, for the next value.
                Some(inner.unwrap_or_else(|| {
                    let start = past_colon(self.source, name.span.end);
                    let indent = (!item.bracketed).then(|| self.column(name.span.start));
                    self.replace(start, value, wanted, indent)
                }))
            }
            (Shape::List(items), Json::Number(index)) if !items.is_empty() => {
                let index = usize::try_from(index.as_u64()?).ok()?;
                let (last, wanted) = (items.last()?, &wanted[index]);
                match items.get(index) {
                    Some(_) if rest.is_empty() && self.removes && item.bracketed => Some(
                        self.cut(&Vec::from_iter(items.iter().map(|it| it.span.clone())), index),
                    ),
                    Some(gone) if rest.is_empty() && self.removes => {
                        let start = self.line_start(self.dash(gone)?).checked_sub(1)?;
                        Some((start..self.line_end(gone.span.end), String::new()))
                    }
                    Some(inner) => self
                        .within(inner, rest, wanted)
                        .or(Some((inner.span.clone(), flow(wanted)))),
                    None if item.bracketed => {
                        Some(insert(last.span.end, format!(", {}", flow(wanted))))
                    }
                    None => {
                        let indent = self.column(self.dash(last)?);
                        let line = format!("\n{:indent$}- {}", "", flow(wanted));
                        Some(insert(self.line_end(last.span.end), line))
                    }
                }
            }
            _ => None,
        }
    }

    /// An entry of a block, with its line unless a comment is on that.
    fn drop_entry(&self, key: &Item, value: &Item) -> Option<Splice> {
        let end = self.line_end(value.span.end);
        let span = match self.source[value.span.end..end].find('#') {
            Some(comment) => key.span.start..value.span.end + comment,
            None => self.line_start(key.span.start).checked_sub(1)?..end,
        };
        Some((span, String::new()))
    }

    /// The line of an entry in brackets, if no comment is on it or just above it.
    fn lone_line(&self, key: &Item, value: &Item) -> Option<Span> {
        let span = self.line_start(key.span.start).checked_sub(1)?..self.line_end(value.span.end);
        let above = self.source[self.line_start(span.start)..].trim_start();
        (value.bracketed && !above.starts_with('#') && !self.source[span.clone()].contains('#'))
            .then_some(span)
    }

    /// `start` is just past the key's colon. With the key's `indent`, a list of maps gets dashes.
    fn replace(&self, start: usize, old: &Item, wanted: &Json, indent: Option<usize>) -> Splice {
        let line_end = self.line_end(old.span.end);
        let gap = self.source.get(start..old.span.start).unwrap_or_default();
        let is_block = matches!(old.shape, Shape::List(_) | Shape::Map(_))
            && self.source.get(start..old.span.end).is_some_and(|text| text.contains('\n'));
        if let Some(lines) = indent.and_then(|indent| dashes(wanted, indent)) {
            return (start..line_end, format!("{}{lines}", &self.source[old.span.end..line_end]));
        } else if !is_block && !wanted.is_null() && !gap.is_empty() && !gap.contains(['|', '>']) {
            return (old.span.clone(), flow(wanted));
        }
        // The comments among its lines follow it.
        let inside = self.source.get(start..old.span.end).filter(|_| is_block).unwrap_or_default();
        let comments = inside.lines().filter_map(|line| Some(&line[line.find(" #")?..]));
        let kept = Vec::from_iter(comments).join("\n");
        let value = if wanted.is_null() { String::new() } else { format!(" {}", flow(wanted)) };
        (start..old.span.end, value + &kept)
    }

    fn add_entry(
        &self,
        map: &Item,
        entries: &[(Item, Item)],
        key: &str,
        wanted: &Json,
    ) -> Option<Splice> {
        let (key, indent) = (scalar(key), self.column(entries.first()?.0.span.start));
        // The long list of machines stays last.
        let (_, last) = entries.iter().rfind(|(key, _)| !key.is("nodes")).or(entries.last())?;
        if map.bracketed {
            return Some(insert(last.span.end, format!(", {key}: {}", flow(wanted))));
        }
        let value = dashes(wanted, indent).unwrap_or(format!(" {}", flow(wanted)));
        Some(insert(self.line_end(last.span.end), format!("\n{:indent$}{key}:{value}", "")))
    }

    /// One of several in brackets, with a comma.
    fn cut(&self, spans: &[Span], index: usize) -> Splice {
        let own = spans[index].clone();
        let rest = &self.source[own.end..];
        let before = index.checked_sub(1).map(|before| spans[before].end..own.end);
        let span = match (rest.trim_start().strip_prefix(','), before) {
            (Some(rest), _) if index + 1 < spans.len() || index == 0 => {
                let is_comment = rest.trim_start().starts_with('#');
                let rest = if is_comment { rest } else { rest.trim_start() };
                own.start..self.source.len() - rest.len()
            }
            (_, Some(before)) if !self.source[before.clone()].contains('#') => before,
            (Some(rest), _) => own.start..self.source.len() - rest.len(),
            _ => own,
        };
        (span, String::new())
    }

    fn dash(&self, item: &Item) -> Option<usize> {
        let mut end = item.span.start;
        loop {
            let start = self.line_start(end);
            let line = self.source[start..end].trim_start();
            if line.starts_with('-') {
                return Some(end - line.len());
            }
            end = start.checked_sub(1)?;
        }
    }

    fn line_start(&self, at: usize) -> usize {
        self.source[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.source[at..].find('\n').map_or(self.source.len(), |length| at + length)
    }

    fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }
}

fn insert(at: usize, text: String) -> Splice {
    (at..at, text)
}

fn dashes(value: &Json, indent: usize) -> Option<String> {
    let items = value.as_array().filter(|items| items.iter().any(Json::is_object))?;
    Some(items.iter().map(|item| format!("\n{:indent$}  - {}", "", flow(item))).collect())
}
