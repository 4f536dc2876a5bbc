//! `.env` files: any bytes are read or refused, and what is read survives being written back.

#![no_main]

extern crate self as stowbox_model;

#[path = "../../crates/stowbox-engine/src/config/settings"]
mod settings {
    pub mod env_file;
    mod text;
}

/// Stands in for the engine's error type, which would bring in every other crate.
mod error {
    use std::fmt::Display;

    pub type Result<T, E = Error> = std::result::Result<T, E>;

    #[derive(Debug)]
    pub struct Error(String);

    impl Error {
        pub fn invalid(message: impl Display) -> Self {
            Self(message.to_string())
        }

        pub fn with_hint(self, _: &str) -> Self {
            self
        }
    }

    pub trait Cannot<T> {
        fn cannot(self, action: impl Display) -> Result<T>;
    }

    impl<T> Cannot<T> for std::io::Result<T> {
        fn cannot(self, action: impl Display) -> Result<T> {
            self.map_err(|_| Error::invalid(action))
        }
    }
}

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(variables) = read(input) else { return };
    let mut text = String::new();
    for (name, value) in &variables {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\r', r"\r");
        text += &format!("{name}=\"{escaped}\"\n");
    }
    assert_eq!(read(text.as_bytes()).unwrap(), variables);
});

fn read(bytes: &[u8]) -> error::Result<BTreeMap<String, String>> {
    let mut file = File::from(memfd_create("env", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let reopened = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
    settings::env_file::read_env_file(reopened, "env".as_ref())
}
