//! The page's files, which are served as they are written.

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "dom.js",
    "api.js",
    "parts.js",
    "controls.js",
    "plan.js",
    "activity/history.js",
    "activity/run.js",
    "activity/timeline.js",
    "design/draft.js",
    "design/editor.js",
    "design/fields.js",
    "design/sources.js",
    "design/steps.js",
    "design/wizard.js",
    "overview/changes.js",
    "overview/machine.js",
    "overview/machines.js",
    "overview/overview.js",
    "overview/tiles.js",
    "overview/upkeep.js",
    "overview/usage.js",
];

/// Its type and its text. The empty name is the page itself.
pub fn get(name: &str, token: &str) -> Option<(&'static str, String)> {
    let name = if name.is_empty() { "index.html" } else { name };
    let (_, text) = FILES.iter().find(|(known, _)| *known == name)?;
    Some(match name.rsplit_once('.')?.1 {
        "html" => ("text/html; charset=utf-8", text.replace("TOKEN", token)),
        "css" => ("text/css; charset=utf-8", (*text).to_owned()),
        "svg" => ("image/svg+xml", (*text).to_owned()),
        _ => ("text/javascript; charset=utf-8", (*text).to_owned()),
    })
}
