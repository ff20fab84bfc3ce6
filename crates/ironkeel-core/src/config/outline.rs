//! Where each value of a YAML file stands, as written: aliases and merges are not followed.

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use super::report::Span;

pub struct Item {
    /// Empty for a value that was left out.
    pub span: Span,
    pub shape: Shape,
    /// Whether it is a list or a map in brackets.
    pub bracketed: bool,
}

pub enum Shape {
    Scalar(String),
    Alias,
    List(Vec<Item>),
    Map(Vec<(Item, Item)>),
}

impl Item {
    pub fn is(&self, key: &str) -> bool {
        matches!(&self.shape, Shape::Scalar(text) if text == key)
    }

    /// What stands under a key, or at an index.
    pub fn child(&self, step: &serde_json::Value) -> Option<&Self> {
        match &self.shape {
            Shape::Map(entries) => {
                let key = step.as_str()?;
                entries.iter().find(|(name, _)| name.is(key)).map(|(_, value)| value)
            }
            Shape::List(items) => items.get(usize::try_from(step.as_u64()?).ok()?),
            Shape::Scalar(_) | Shape::Alias => None,
        }
    }
}

/// The first document that holds a list or a map.
pub fn read(source: &str) -> Option<Item> {
    let offsets: Vec<usize> = source.char_indices().map(|(offset, _)| offset).collect();
    let at = |marker: Marker| offsets.get(marker.index()).copied().unwrap_or(source.len());
    let mut open: Vec<(usize, bool, Vec<Item>)> = Vec::new();
    for parsed in Parser::new_from_str(source) {
        let (event, place) = parsed.ok()?;
        let (start, end) = (at(place.start), at(place.end));
        let item = match event {
            Event::Scalar(text, style, ..) => {
                let is_absent = style == ScalarStyle::Plain
                    && !source[start..].starts_with(['~'])
                    && (text.is_empty() || text == "~");
                let span = match style {
                    _ if is_absent => {
                        let after = open.last().and_then(|(.., items)| items.last());
                        let end = after.map_or(start, |key| past_colon(source, key.span.end));
                        end..end
                    }
                    ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => {
                        start..start + quoted_length(&source[start..])?
                    }
                    _ => start..start + source.get(start..end)?.trim_end().len(),
                };
                Item { span, shape: Shape::Scalar(text.into_owned()), bracketed: false }
            }
            Event::Alias(_) => Item { span: start..end, shape: Shape::Alias, bracketed: false },
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                let bracket = if matches!(event, Event::SequenceStart(..)) { '[' } else { '{' };
                // One with no brackets has no text of its own, though its first item may start with one.
                open.push((start, end > start && source[start..].starts_with(bracket), Vec::new()));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (start, bracketed, items) = open.pop()?;
                let last = items.last().map_or(start + 1, |item| item.span.end);
                let span = match items.first() {
                    _ if bracketed => start..next_token(source, last) + 1,
                    first => first.map_or(start, |item| item.span.start)..last,
                };
                let shape = if event == Event::SequenceEnd {
                    Shape::List(items)
                } else {
                    let mut items = items.into_iter();
                    Shape::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect())
                };
                if open.is_empty() {
                    return Some(Item { span, shape, bracketed });
                }
                Item { span, shape, bracketed }
            }
            _ => continue,
        };
        open.last_mut().into_iter().zip([item]).for_each(|((.., items), item)| items.push(item));
    }
    None
}

fn quoted_length(text: &str) -> Option<usize> {
    let mut chars = text.char_indices().peekable();
    let (_, quote) = chars.next()?;
    while let Some((index, c)) = chars.next() {
        if quote == '"' && c == '\\' {
            chars.next();
        } else if c == quote && (quote == '"' || chars.next_if(|(_, c)| *c == quote).is_none()) {
            return Some(index + 1);
        }
    }
    None
}

/// Where a key's value may begin.
pub fn past_colon(source: &str, key_end: usize) -> usize {
    let rest = source[key_end..].trim_start_matches([' ', '\t']);
    rest.strip_prefix(':').map_or(key_end, |rest| source.len() - rest.len())
}

/// Past spaces, commas and comments.
fn next_token(source: &str, from: usize) -> usize {
    let mut rest = &source[from..];
    loop {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        match rest.strip_prefix('#') {
            Some(comment) => rest = comment.trim_start_matches(|c| c != '\n'),
            None => return source.len() - rest.len(),
        }
    }
}
