//! `completions` and `man`: the command line, as shells and `man` want it.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::failure::Outcome;
use crate::output::Output;

/// Without the hidden commands and flags, which the generators would offer.
fn public(all: &clap::Command) -> clap::Command {
    clap::Command::new(&*all.get_name().to_owned().leak())
        .about(all.get_about().cloned().unwrap_or_default())
        .groups(all.get_groups().cloned())
        .args(all.get_arguments().filter(|it| !it.is_hide_set()).cloned())
        .subcommands(all.get_subcommands().filter(|it| !it.is_hide_set()).map(public))
}

pub fn completions(shell: clap_complete::Shell, output: &Output) -> Outcome {
    let mut script = Vec::new();
    let mut command = public(&Cli::command()).version(env!("CARGO_PKG_VERSION"));
    clap_complete::generate(shell, &mut command, "ironkeel", &mut script);
    output.data(String::from_utf8_lossy(&script).trim_end());
    Ok(ExitCode::SUCCESS)
}

pub fn man(folder: &Path) -> Outcome {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_pages(&root, folder))
        .with_context(|| format!("cannot write into {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// A subcommand has no version of its own, so each page's footer is given the product's.
fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("ironkeel ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone()).source(source).generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|it| write_pages(it, folder))
}
