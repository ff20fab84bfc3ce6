//! Values as text for messages.

use std::fmt;

/// "1 node", "2 nodes".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Joins the items with commas.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first `most` items, and then "and 3 more" for the rest.
pub fn first<T: fmt::Display>(most: usize, items: impl IntoIterator<Item = T>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string()));
    let rest = items.count();
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown
}

/// Unix seconds as a day and a time in UTC.
pub fn date(seconds: i64) -> String {
    let show = |time: time::OffsetDateTime| {
        format!("{} {:02}:{:02}:{:02} UTC", time.date(), time.hour(), time.minute(), time.second())
    };
    time::OffsetDateTime::from_unix_timestamp(seconds)
        .map_or_else(|_| format!("Unix time {seconds}"), show)
}

/// A length of time, in its largest unit that gives at least two.
pub fn span(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// Bytes as a person says them.
pub fn size(bytes: u64) -> String {
    match bytes {
        1..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        0..1_000_000_000 => format!("{} MB", bytes / 1_000_000),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

pub fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |word: &str| word.to_lowercase().replace(['-', '_'], "");
    let distance = |known: &str| strsim::damerau_levenshtein(&fold(word), &fold(known));
    known
        .filter(|known| distance(known) <= (known.len() / 4).max(1))
        .min_by_key(|known| distance(known))
}

/// As one word of a shell's command.
pub fn quoted(word: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "/._-:@".contains(it);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The words as a shell would take them.
pub fn command_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ")
}
