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
            .fix(format!("mend the cause; {journal} has more"))
    });
    let panicked = found.service.iter().flat_map(|status| &status.panics).map(|(task, panic)| {
        let times = count(panic.count as usize, "time");
        let message = format!("the task `{task}` on {name} hit a bug {times}, and was restarted");
        Finding::warning(Id::TaskPanicked, message)
            .cause(&panic.message)
            .fix("report it, with the file from `ironkeel support-bundle`")
    });
    failing.chain(panicked).chain(changing(name, found)).map(|finding| finding.on(name)).collect()
}

/// A change of the backend that a run has left half done.
fn changing(name: &str, found: &Observation) -> Option<Finding> {
    let status = found.service.as_ref()?;
    let finding = match &status.transports.as_ref()?[..] {
        [] => {
            Finding::error(Id::BackendChanging, format!("the pods of {name} reach no other node"))
        }
        [_] => return None,
        [in_use, .., next] => {
            let message = format!("pod traffic on {name} has yet to move from {in_use} to {next}");
            Finding::warning(Id::BackendChanging, message)
        }
    };
    Some(Finding { cause: status.standby_error.clone(), ..finding.fix("run `ironkeel apply`") })
}
