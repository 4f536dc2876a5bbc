//! Signatures whose bodies land next.
#![allow(missing_docs, unused_variables, clippy::todo)]
use crate::*;
use std::path::{Path, PathBuf};
#[derive(Debug, Clone, Copy)]
pub struct RescueRequest<'a> { pub policy: &'a Policy, pub message: &'a str, pub leave_out: &'a [RepoPath] }
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Resumed { pub not_merged: Option<String> }
impl RunRepo {
    pub fn resume(&self, enclosure: &dyn Enclosure) -> Result<Resumed> { todo!() }
    pub fn rescue(&self, enclosure: &dyn Enclosure, request: RescueRequest<'_>) -> Result<Rescue> { todo!() }
    pub fn push(&self, rescue: &Rescue) -> Result<Delivery> { todo!() }
}
pub struct Gateway;
impl Gateway {
    pub fn start(listener: std::net::TcpListener, repo: &RunRepo, policy: Policy) -> Result<Self> { todo!() }
}
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Mount { pub source: PathBuf, pub target: PathBuf, pub writable: bool }
pub struct InPlace;
impl InPlace {
    /// `None` for a folder with no `.git`.
    pub fn create(git: &HostGit, dir: &Path, folder: &Path, branch: BranchName, layout: &Layout) -> Result<Option<Self>> { todo!() }
    pub fn open(git: &HostGit, dir: &Path) -> Result<Option<Self>> { todo!() }
    /// For the sandbox and for the enclosure of `collect`.
    pub fn mounts(&self) -> &[Mount] { todo!() }
    pub fn collect(&self, enclosure: &dyn Enclosure, policy: &Policy) -> Result<(Rescue, Delivery)> { todo!() }
}
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Survey {}
impl Survey {
    pub fn take(git: &HostGit, folder: &Path) -> Result<Self> { todo!() }
    /// Looks again; each warning is a line for the summary.
    pub fn warnings(&self, folder: &Path) -> Result<Vec<String>> { todo!() }
}
