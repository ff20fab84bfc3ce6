//! Folds each symptom under the fault that explains it.

use crate::finding::{Finding, Id, Severity};
use crate::model::unit::Unit;

/// Something that can be broken, and that other things need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    /// All of a node.
    Host(&'a str),
    Unit(&'a str, Unit),
    /// Its place for programs.
    Opt(&'a str),
    /// The certificates that it shows, and those that it accepts.
    Trust(&'a str),
    Quorum,
    Api,
    FloatingAddress,
    Ready(&'a str),
    PodNetwork(&'a str),
    /// The API servers' way to its kubelet.
    KubeletPort(&'a str),
    /// The host's own.
    Firewall(&'a str),
    /// Some node that takes new pods.
    Scheduling,
    Dns,
    OutsideNames,
    /// The API's list of its kinds.
    Discovery,
    /// The site's.
    Proxy,
}

pub struct Fault<'a> {
    pub finding: Finding,
    /// The nodes besides its own that it is about.
    pub others: Vec<&'a str>,
    breaks: Vec<Part<'a>>,
    /// What would explain it, the likeliest first.
    follows: Vec<Part<'a>>,
}

impl<'a> Fault<'a> {
    pub fn breaks(&mut self, parts: impl IntoIterator<Item = Part<'a>>) -> &mut Self {
        self.breaks.extend(parts);
        self
    }

    pub fn follows(&mut self, parts: impl IntoIterator<Item = Part<'a>>) -> &mut Self {
        self.follows.extend(parts);
        self
    }
}

/// In the order of dependency: only an earlier fault can explain a later one.
#[derive(Default)]
pub struct Faults<'a>(pub Vec<Fault<'a>>);

impl<'a> Faults<'a> {
    pub fn add(&mut self, finding: Finding) -> &mut Fault<'a> {
        self.0.push_mut(Fault {
            finding,
            others: Vec::new(),
            breaks: Vec::new(),
            follows: Vec::new(),
        })
    }

    /// An error explains a symptom. Failing that a warning does, and so turns out to be an error.
    fn explanation(&self, index: usize) -> Option<usize> {
        let (earlier, symptom) = (&self.0[..index], &self.0[index]);
        let of = |severity: Severity| {
            symptom.follows.iter().find_map(|part| {
                earlier.iter().position(|fault| {
                    fault.finding.severity == severity && fault.breaks.contains(part)
                })
            })
        };
        of(Severity::Error).or_else(|| of(Severity::Warning))
    }

    /// The root causes, errors first, each with what follows from it.
    pub fn fold(self) -> Vec<Finding> {
        let explanations: Vec<_> = (0..self.0.len()).map(|index| self.explanation(index)).collect();
        let (mut roots, mut places) = (Vec::<Finding>::new(), Vec::<usize>::new());
        for (Fault { mut finding, .. }, explanation) in self.0.into_iter().zip(explanations) {
            let Some(place) = explanation.map(|index| places[index]) else {
                places.push(roots.len());
                roots.push(finding);
                continue;
            };
            places.push(place);
            let root = &mut roots[place];
            root.severity = root.severity.min(finding.severity);
            // The first program to fail says best what the cause does. The rest only add noise.
            let log = std::mem::take(&mut finding.log);
            if root.log.is_empty() && root.node == finding.node && finding.id == Id::Crashing {
                root.log = log;
            }
            root.consequences.push(Finding { fix: None, ..finding });
        }
        // These name no cause, so any other error may be theirs.
        let is_symptom = |root: &Finding| {
            [Id::NotReady, Id::DnsDegraded, Id::IngressDegraded].contains(&root.id)
        };
        roots.sort_by_key(|root| (root.severity, is_symptom(root)));
        roots
    }
}
