//! The cgroups of one sandbox: one in version 2, and one for each hierarchy in version 1.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_model::limits::effective::{EffectiveLimits, Enforcer};

use super::hierarchy::{self, Cgroup, CgroupVersion, Controller, read};
use crate::state::home::unless_missing;

/// The kernel's default for the span over which it measures processor time.
const PERIOD_MICROSECONDS: f64 = 100_000.0;
/// How long a cgroup may still count processes that have ended.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Cgroups(Vec<Cgroup>);

impl Cgroups {
    /// Says where a run's cgroups would be. Nothing is made.
    pub(crate) fn plan(run: &str) -> Self {
        let child = |parent: Cgroup| Cgroup {
            folder: parent.folder.join(format!("stowbox-{run}")),
            ..parent
        };
        Self(hierarchy::parents().into_iter().map(child).collect())
    }

    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        self.0.iter().map(|cgroup| cgroup.folder.clone()).collect()
    }

    /// Makes the cgroups. One that the kernel refuses is left out, and the reason is returned.
    pub(crate) fn make(&mut self, limits: &EffectiveLimits) -> Vec<String> {
        let mut refusals = Vec::new();
        self.0.retain(|cgroup| {
            let folder = cgroup.folder.display();
            let note =
                |error: &_| refusals.push(format!("cannot use the cgroup {folder}: {error}"));
            cgroup.make(limits).inspect_err(note).is_ok()
        });
        refusals
    }

    pub(super) fn enforcer(&self, controller: Controller) -> Option<Enforcer> {
        self.with(controller).map(|cgroup| match cgroup.version {
            CgroupVersion::One => Enforcer::CgroupV1,
            CgroupVersion::Two => Enforcer::CgroupV2,
        })
    }

    /// Returns the files through which a process with one thread joins them.
    pub(super) fn entries(&self) -> Vec<PathBuf> {
        // Moving a whole process waits for an RCU grace period, and moving one's own thread does not.
        self.0.iter().map(|cgroup| cgroup.file("tasks", "cgroup.procs")).collect()
    }

    /// Says whether the kernel has killed a process in them for lack of memory.
    pub(crate) fn ran_out_of_memory(&self) -> bool {
        self.with(Controller::Memory).is_some_and(|cgroup| {
            has_counted(&cgroup.file("memory.oom_control", "memory.events"), "oom_kill ")
        })
    }

    /// Says whether the kernel has refused them a new process.
    pub(crate) fn ran_out_of_pids(&self) -> bool {
        self.with(Controller::Pids)
            .is_some_and(|cgroup| has_counted(&cgroup.folder.join("pids.events"), "max "))
    }

    fn with(&self, controller: Controller) -> Option<&Cgroup> {
        self.0.iter().find(|cgroup| cgroup.controllers.contains(&controller))
    }
}

impl Cgroup {
    fn make(&self, limits: &EffectiveLimits) -> io::Result<()> {
        if self.version == CgroupVersion::Two {
            let list = self.folder.with_file_name("cgroup.subtree_control");
            let enabled = Controller::among(&read(&list));
            for missing in self.controllers.iter().filter(|one| !enabled.contains(one)) {
                write(&list, format!("+{}", missing.name()))?;
            }
        }
        fs::create_dir(&self.folder)?;
        self.controllers.iter().try_for_each(|controller| match controller {
            Controller::Memory => self.limit_memory(limits.memory.limit.0),
            Controller::Cpu => limits.cpus.limit.map_or(Ok(()), |cpus| self.limit_cpus(cpus)),
            Controller::Pids => write(&self.folder.join("pids.max"), limits.pids.limit),
        })
    }

    fn limit_memory(&self, bytes: u64) -> io::Result<()> {
        write(&self.file("memory.limit_in_bytes", "memory.max"), bytes)?;
        // Swap adds nothing to the limit. A kernel that does not account for it lacks the file.
        let swap = self.file("memory.memsw.limit_in_bytes", "memory.swap.max");
        unless_missing(write(&swap, if self.version == CgroupVersion::One { bytes } else { 0 }))
    }

    fn limit_cpus(&self, cpus: f64) -> io::Result<()> {
        let quota = format!("{:.0}", cpus * PERIOD_MICROSECONDS);
        match write(&self.file("cpu.cfs_quota_us", "cpu.max"), quota) {
            // Version 1 refuses a quota above an ancestor's, which then holds in its place.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            written => written,
        }
    }

    fn file(&self, in_version_1: &str, in_version_2: &str) -> PathBuf {
        self.folder.join(if self.version == CgroupVersion::One {
            in_version_1
        } else {
            in_version_2
        })
    }
}

/// Removes a cgroup whose processes have ended, if it exists.
pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match unless_missing(fs::remove_dir(folder)) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy
                    && start.elapsed() < REMOVAL_TIMEOUT =>
            {
                thread::sleep(start.elapsed());
            }
            // Under a read-only mount, even one that does not exist is refused.
            Err(_) if !folder.exists() => return Ok(()),
            removed => return removed,
        }
    }
}

fn write(path: &Path, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.to_string().as_bytes())
}

fn has_counted(path: &Path, event: &str) -> bool {
    read(path).lines().any(|line| line.strip_prefix(event).is_some_and(|count| count != "0"))
}
