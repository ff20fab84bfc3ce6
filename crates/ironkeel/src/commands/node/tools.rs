//! `ssh`, `exec` and `logs`. They need neither the API nor the lock.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::base::text::{command_line, list};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::values;
use ironkeel_wire::protocol::{Call, Printed, request};
use serde_json::json;

use crate::cli::{Logs, Nodes};
use crate::commands::site::power::node_of_file;
use crate::failure::{FAILED, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh;

/// This process becomes `ssh`, with its terminal and its exit status.
pub fn ssh(project: &Project, output: &Output, name: &str, command: &[String]) -> Outcome {
    let mut arguments = ssh::arguments(project, &node_of_file(project, name)?.ssh);
    if !command.is_empty() {
        arguments.extend(["--".into(), command_line(command).into()]);
    }
    if output.is_json() {
        let words = arguments.iter().map(|it| it.to_string_lossy());
        output.json(&json!({"command": Vec::from_iter(["ssh".into()].into_iter().chain(words))}));
        return Ok(ExitCode::SUCCESS);
    }
    let error = std::process::Command::new("ssh").args(arguments).exec();
    Err(Finding::error(Id::NoSsh, format!("cannot run ssh: {error}"))
        .fix("install the OpenSSH client")
        .into())
}

/// Starts a command on a node, hands on each line with whether it is of standard error, and gives its exit status.
async fn stream(
    fleet: &Fleet,
    name: &str,
    start: impl Call<Reply = ()>,
    mut show: impl FnMut(bool, String),
) -> Result<i32> {
    let link = fleet.link(name)?;
    link.call(start).await?;
    loop {
        for printed in link.call(request::ReadCommand).await? {
            match printed {
                Printed::Stdout(line) => show(false, line),
                Printed::Stderr(line) => show(true, line),
                Printed::Exited(status) => return Ok(status),
            }
        }
    }
}

fn explain(name: &str, error: anyhow::Error, what: String) -> Finding {
    error.downcast().unwrap_or_else(|error| {
        Finding::error(Id::Failed, what).on(name).cause(format!("{error:#}"))
    })
}

pub async fn exec(
    project: &Project,
    output: &Output,
    nodes: &Nodes,
    command: &[String],
) -> Outcome {
    let nodes = super::chosen(project, nodes)?;
    let fleet = &Fleet::connect_to(project, nodes.iter().copied()).await;
    fleet.require_root("exec")?;
    let width = nodes.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let run = async |name: &str| {
        let mut texts = [String::new(), String::new()];
        let show = |is_error: bool, line: String| match (output.is_json(), is_error) {
            (true, _) => texts[usize::from(is_error)] += &(line + "\n"),
            (false, true) => output.note(&format!("{name:<width$} | {line}")),
            (false, false) => output.line(&format!("{name:<width$} | {line}")),
        };
        let status = stream(fleet, name, request::StartCommand(command.to_vec()), show).await;
        (
            status.map_err(|error| {
                explain(name, error, format!("it is unknown how the command ended on {name}"))
            }),
            texts,
        )
    };
    let results = join_all(nodes.iter().map(|node| run(&node.name))).await;
    let findings = Vec::from_iter(results.iter().filter_map(|(status, _)| status.clone().err()));
    let all = || nodes.iter().map(|it| &it.name).zip(&results);
    output.findings(&findings);
    if output.is_json() {
        let nodes = all().map(|(name, (status, [stdout, stderr]))| {
            json!({"name": name, "exitStatus": status.as_ref().ok(), "stdout": stdout, "stderr": stderr})
        });
        output.json(&json!({"nodes": Vec::from_iter(nodes), "findings": findings}));
    } else {
        let ending = |status: &Result<i32, Finding>| {
            status.as_ref().map_or("unknown".to_owned(), i32::to_string)
        };
        output.note(&format!(
            "Exit status: {}",
            list(all().map(|(name, (status, _))| format!("{name} {}", ending(status))))
        ));
    }
    Ok(if results.iter().all(|(status, _)| *status == Ok(0)) {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(FAILED)
    })
}

pub async fn logs(project: &Project, output: &Output, wish: Logs) -> Outcome {
    let Logs { node: name, unit, follow, since } = wish;
    let fleet = Fleet::connect_to(project, [node_of_file(project, &name)?]).await;
    fleet.require_root("logs")?;
    // journalctl reads a time ago only with a sign.
    let since =
        since.map(|text| values::duration(&text).map_or(text, |seconds| format!("-{seconds}s")));
    let mut complaints = Vec::new();
    let show = |is_error: bool, line: String| match is_error {
        true => complaints.push(line),
        false if output.is_json() => {
            output.line(&json!({"node": name, "unit": unit, "line": line}).to_string())
        }
        false => output.line(&line),
    };
    let status =
        stream(&fleet, &name, request::StartLog { unit: unit.clone(), follow, since }, show).await;
    let ended = status.and_then(|it| {
        if it == 0 { Ok(()) } else { Err(anyhow::anyhow!("{}", complaints.join("\n"))) }
    });
    ended.map_err(|error| {
        explain(&name, error, format!("cannot read the log of {unit} on {name}"))
    })?;
    Ok(ExitCode::SUCCESS)
}
