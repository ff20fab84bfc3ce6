//! What Ironkeel keeps in the Kubernetes API: its own objects, and a Node for each kubelet.

use super::Case;
use super::files::{APPLY, changed_lines};
use super::fold::{Faults, Part};
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::report::status;

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for (title, diff) in &case.evidence.objects {
        let finding = match diff {
            None => status::missing_object(title),
            Some(diff) => Finding::warning(
                Id::ObjectDiffers,
                format!("{title} is not as the cluster's file has it"),
            )
            .cause(format!("`apply` would change it so:\n{}", changed_lines(diff))),
        };
        let readers = case.members().filter(|_| title.ends_with(crate::model::cert::NETWORK_GROUP));
        faults
            .add(finding.fix(APPLY))
            .breaks(title.ends_with("dns").then_some(Part::Dns))
            .breaks(readers.map(|host| host.unit(Unit::IronkeelNode)));
    }
    for host in case.members().filter(|host| host.found.is_enabled(Unit::Kubelet)) {
        let name = host.name;
        if case.survey.world.api.is_ok() && case.survey.view(name).is_none() {
            faults
                .add(status::missing_node(name))
                .breaks([Unit::IronkeelNode, Unit::KubeProxy].map(|unit| host.unit(unit)))
                .breaks([Part::Ready(name), Part::PodNetwork(name), Part::Dns]);
        }
    }
}
