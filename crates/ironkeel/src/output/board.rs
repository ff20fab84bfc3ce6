//! The live lines on a terminal: one for each node, or in a crowd one for all that say the same.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::inert;

/// More nodes than this are a crowd, which no longer fits a small terminal.
pub const ROWS: usize = 20;

pub struct Board {
    bars: Vec<ProgressBar>,
    /// Each node, and what it says.
    texts: Vec<(String, String)>,
}

/// `w1`, or `w1 +24`.
fn label(nodes: &[&str]) -> String {
    match nodes {
        [only] => (*only).to_owned(),
        _ => format!("{} +{}", nodes[0], nodes.len() - 1),
    }
}

/// One line for each text, in the order in which they first come.
pub fn gather(lines: &[(String, String)]) -> Vec<(Vec<&str>, &str)> {
    let (mut groups, mut places) = (Vec::<(Vec<&str>, &str)>::new(), BTreeMap::new());
    for (node, text) in lines {
        let place = *places.entry(text).or_insert(groups.len());
        groups.extend((place == groups.len()).then(|| (Vec::new(), text.as_str())));
        groups[place].0.push(node);
    }
    groups
}

pub fn labelled(groups: Vec<(Vec<&str>, &str)>) -> Vec<(String, String)> {
    groups.into_iter().map(|(nodes, text)| (label(&nodes), text.to_owned())).collect()
}

/// In a crowd the rarest come first, since a node that lags or fails is alone in what it says.
fn rows(texts: &[(String, String)]) -> Vec<(String, String)> {
    if texts.len() <= ROWS {
        return texts.to_vec();
    }
    let mut groups = gather(texts);
    groups.sort_by_key(|(nodes, _)| nodes.len());
    if groups.len() > ROWS {
        let rest = groups.drain(ROWS - 1..).flat_map(|(nodes, _)| nodes).collect();
        groups.push((rest, "are at other steps"));
    }
    labelled(groups)
}

impl Board {
    pub fn new(names: &[&str]) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let screen = MultiProgress::new();
        let bar = |_| {
            let bar = screen.add(ProgressBar::new_spinner().with_style(style.clone()));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        };
        let texts = names.iter().map(|name| ((*name).to_owned(), String::new())).collect();
        Self { bars: (0..names.len().min(ROWS)).map(bar).collect(), texts }
    }

    pub fn names(&self) -> Vec<String> {
        self.texts.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Changes the text of each node for which `news` has one.
    pub fn update(&mut self, news: impl Fn(&str) -> Option<String>) {
        for (name, text) in &mut self.texts {
            *text = news(name).unwrap_or_else(|| std::mem::take(text));
        }
        let rows = rows(&self.texts);
        let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        let mut rows = rows.into_iter();
        for bar in &self.bars {
            let (label, text) = rows.next().unwrap_or_default();
            bar.set_message(inert(&format!("{label:<width$}  {}", text.replace('\n', " "))));
        }
    }

    /// A line that stays, above the live ones.
    pub fn say(&self, text: &str) {
        self.bars.first().inspect(|bar| bar.println(inert(text)));
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.bars.iter().for_each(ProgressBar::finish_and_clear);
    }
}

#[test]
fn a_crowd_fits_the_screen_and_the_odd_one_out_comes_first() {
    let crowd = |text: fn(usize) -> String| {
        rows(&Vec::from_iter((1..=500).map(|index| (format!("w{index}"), text(index)))))
    };
    let shown = crowd(|index| if index == 77 { "waiting" } else { "done" }.to_owned());
    assert_eq!(shown, [("w77".into(), "waiting".into()), ("w1 +498".into(), "done".into())]);
    let shown = crowd(|index| index.to_string());
    assert_eq!((shown.len(), shown[ROWS - 1].0.as_str()), (ROWS, "w20 +480"));
}
