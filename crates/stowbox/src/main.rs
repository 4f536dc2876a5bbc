//! The `stowbox` command: argument parsing and terminal output over the engine.

#![forbid(unsafe_code)]

mod attach;
mod commands;
mod context;
mod inside;
mod question;
mod stdin;
mod sudo;
mod ui;

use std::env;
use std::process::exit;

use clap::Parser;
use stowbox_engine::Variables;

use commands::Cli;
use context::Context;
use ui::Ui;

fn own_variables() -> Variables {
    let texts = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Variables(texts.collect())
}

fn main() {
    if let Some(argument) = env::args_os().nth(1) {
        stowbox_engine::run_internal_process(&argument, ui::log::print);
        if let Some(outcome) =
            stowbox_engine::run_pod_process(&argument, own_variables, ui::log::print)
        {
            let fail = |error| Ui::new(false, false, &Variables::default()).fail(&error, false);
            exit(outcome.map_or_else(fail, |()| 0));
        }
        if argument == stowbox_engine::inside::ARGUMENT {
            exit(inside::main());
        }
        if argument == stowbox_engine::inside::SUDO_ARGUMENT {
            exit(sudo::main(own_variables()));
        }
    }
    let cli = Cli::parse();
    let variables = own_variables();
    let context = Context::new(Ui::new(cli.json, cli.quiet, &variables), variables, cli.config);
    let starts_a_process = cli.command.starts_a_process();
    exit(
        cli.command.run(&context).unwrap_or_else(|error| context.ui.fail(&error, starts_a_process)),
    );
}
