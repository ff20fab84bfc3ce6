//! The read-only SSH account. It has no shell and no sudo: its login leads to a socket, behind which
//! systemd starts an agent that refuses every change.

use super::RenderContext;
use super::spec::{Content, File};
use super::systemd::HEADER;
use crate::model::layout::UNITS;
use crate::model::layout::read_only::{ACCOUNT, HOME, SHELL, SOCKET, SYSUSERS};

/// The account comes before the socket that it owns.
pub(super) fn files(context: &RenderContext) -> Vec<File> {
    let (keys, agent) = (&context.cluster.read_only_keys, &context.facts.agent);
    if keys.is_empty() {
        return Vec::new();
    }
    let file = |path: String, text: String| File::text(path, format!("{HEADER}\n{text}"));
    let keys = keys.iter().map(|key| format!("restrict,command=\"read-only\" {key}\n")).collect();
    let socket = format!(
        "[Socket]\nListenStream={SOCKET}\nAccept=yes\nSocketUser={ACCOUNT}\nSocketMode=0600\nRemoveOnStop=yes\n\
         MaxConnections=16\nTriggerLimitBurst=0\n\n[Install]\nWantedBy=sockets.target\n"
    );
    let service = format!(
        "[Unit]\nCollectMode=inactive-or-failed\n\n[Service]\nExecStart=-{agent} agent serve --read-only\n\
         StandardInput=socket\nStandardError=null\n"
    );
    vec![
        file(
            SYSUSERS.to_owned(),
            format!("u {ACCOUNT} - \"Ironkeel, read-only\" {HOME} {SHELL}\n"),
        ),
        file(format!("{HOME}/.ssh/authorized_keys"), keys),
        file(format!("{UNITS}/{ACCOUNT}@.service"), service),
        file(format!("{UNITS}/{ACCOUNT}.socket"), socket),
        File::public(SHELL, Content::Link(agent.clone())),
    ]
}
