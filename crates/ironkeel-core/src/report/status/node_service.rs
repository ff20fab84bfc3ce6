//! The tasks of the node service, each of which can fail while the unit is healthy.

use crate::base::text::count;
use crate::finding::{Finding, Id};
use crate::observed::Observation;
use crate::services::NodeFeature::FloatingAddress;

pub(super) fn findings(name: &str, found: &Observation) -> Vec<Finding> {
    let journal = format!("`journalctl -u ironkeel-node` on {name}");
    let rival = found.vip_rival().filter(|_| found.feature_error(FloatingAddress).is_none());
    let rival = rival.as_ref().map(|(_, error)| (FloatingAddress, error.as_str()));
    let failing = found.feature_errors().chain(rival).map(|(feature, error)| {
        Finding::error(Id::TaskFailing, format!("{feature} fails on {name}"))
            .cause(error)
            .fix(format!("fix the cause; {journal} has more"))
    });
    let panicked = found.service.iter().flat_map(|status| &status.panics).map(|(task, panic)| {
        let times = count(panic.count as usize, "time");
        let message = format!("the task `{task}` on {name} hit a bug {times}, and was restarted");
        Finding::warning(Id::TaskPanicked, message)
            .cause(&panic.message)
            .fix("report it, with the file from `ironkeel support-bundle`")
    });
    failing.chain(panicked).map(|finding| finding.on(name)).collect()
}
