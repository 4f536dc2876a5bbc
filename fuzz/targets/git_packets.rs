//! What git sends the gateway: any push is refused, or gets a report in well-formed packets.

#![no_main]

#[path = "../../crates/stowbox-git/src"]
mod git {
    pub mod error;
    pub mod names;
    pub mod refs;
}

use error::{Error, Result};
use git::*;
use names::{BranchName, Oid};

#[path = "../../crates/stowbox-git/src/gateway"]
mod gateway {
    mod http;
    mod wire;

    libfuzzer_sys::fuzz_target!(|input: &[u8]| {
        let Ok(push) = wire::Push::read(&mut &*input) else { return };
        let names = push.commands.iter().map(|command| String::from_utf8_lossy(&command.name));
        let refusal = |name| crate::BranchName::new(name).err().map(|error| error.to_string());
        let refusals: Vec<_> = names.map(refusal).collect();
        let report = push.report(&[String::from_utf8_lossy(input).into()], &refusals);

        let mut rest = &report[..];
        while rest != b"0000" {
            let length = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap();
            assert!((5..=65_520).contains(&length));
            rest = &rest[length..];
        }
    });
}
