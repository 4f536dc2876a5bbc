//! The stored formats, with the errors that they return.

#[path = "../../crates/stowbox-snapshot/src/format/mod.rs"]
pub mod format;

pub mod error {
    pub type Result<T, E = Error> = std::result::Result<T, E>;

    #[derive(Debug)]
    pub enum Error {
        DamagedHistory { place: String, source: serde_json::Error },
        DamagedPack { pack: String },
        MissingPack { pack: String },
        NewerFormat { place: String, version: u32 },
    }
}
