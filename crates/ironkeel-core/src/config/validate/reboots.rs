//! Unattended reboots: the window, and the nodes that they cannot cover.

use crate::base::text::list;
use crate::config::report::Report;
use crate::config::types;
use crate::model::rollout::reboots::{Day, FORMAT, RebootSettings, Window};
use crate::model::values::{self, Parsed};
use crate::model::{Node, Rollout};

pub fn reboots(
    written: &types::Reboots,
    rollout: &Rollout,
    nodes: &[Node],
    report: &mut Report,
) -> Option<RebootSettings> {
    let window = window(&written.window, report);
    if !written.automatic {
        return None;
    }
    if written.hold == Some(false) {
        let message = "reboots cannot take turns while the hosts also reboot by themselves";
        report.error("reboots.hold", message, "remove `hold`, or `automatic`");
    }
    // A node with no roles has its own error.
    let uncovered = nodes.iter().filter(|node| !node.has_kubelet() && !node.roles.is_empty());
    let uncovered = list(uncovered.map(|node| &node.name));
    if !uncovered.is_empty() {
        report.warning(
            "reboots.automatic",
            format!("nodes that run only etcd get no unattended reboots: {uncovered}"),
            "when `status` says that one waits for a reboot, run `node reboot`",
        );
    }
    Some(RebootSettings {
        format: FORMAT,
        window,
        allow_empty_dir_loss: written.allow_empty_dir_loss,
        allow_bare_pods: written.allow_bare_pods,
        allow_downtime: written.allow_downtime,
        drain_seconds: rollout.drain_seconds.cast_signed(),
    })
}

fn window(written: &types::Window, report: &mut Report) -> Option<Window> {
    const DAYS: &str = "reboots.window.days";
    if !report.is_written("reboots.window") || report.was_dropped("reboots.window") {
        return None;
    }
    if written.days.is_empty() && report.is_written(DAYS) && !report.was_dropped(DAYS) {
        report.error(DAYS, "this window never opens", "name a day, or leave `days` out for all");
    }
    let start = report.required("reboots.window.start", &written.start, "\"02:00\"", time_of_day);
    let length = report.required("reboots.window.length", &written.length, "3h", |text| {
        match values::duration(text)? {
            seconds @ 60..=Window::WEEK => Ok(seconds),
            _ => Err((format!("a window of {text} is out of range"), "use 1m to 7d".into())),
        }
    });
    let days = if written.days.is_empty() { &Day::ALL[..] } else { &written.days };
    Some(Window {
        days: days.iter().copied().collect(),
        start_seconds: start?,
        length_seconds: length?,
    })
}

/// In seconds after midnight.
fn time_of_day(text: &str) -> Parsed<i64> {
    let number = |part: &str, limit: i64| {
        let digits = part.len() == 2 && part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse::<i64>().ok().filter(|number| digits && *number < limit)
    };
    let read = |(hours, minutes)| Some(number(hours, 24)? * 3600 + number(minutes, 60)? * 60);
    text.split_once(':').and_then(read).ok_or_else(|| {
        (format!("`{text}` is not a time of day"), "write 00:00 to 23:59, in UTC".into())
    })
}
