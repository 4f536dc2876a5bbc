//! Finds where this process may make cgroups.
//!
//! In version 1 that is below its own. In version 2 a cgroup that holds processes cannot give
//! controllers to children, unless it is the root, so the place is the parent, if that is delegated.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, getxattr};
use rustix::process::geteuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    const ALL: [Self; 3] = [Self::Memory, Self::Cpu, Self::Pids];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }

    /// Returns those that a list of the kernel's names.
    pub(super) fn among(list: &str) -> Vec<Self> {
        let is_listed = |one: &Self| list.split([',', ' ', '\n']).any(|name| name == one.name());
        Self::ALL.into_iter().filter(is_listed).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CgroupVersion {
    One,
    Two,
}

/// A cgroup, with those of its controllers that limits use.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Cgroup {
    pub(super) folder: PathBuf,
    pub(super) version: CgroupVersion,
    pub(super) controllers: Vec<Controller>,
}

/// Returns the cgroups in which a sandbox's own can be made.
pub(super) fn parents() -> Vec<Cgroup> {
    let own = own_cgroups(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    let parent = |own: Cgroup| match own.version {
        CgroupVersion::One => Some(own),
        CgroupVersion::Two => delegated(&own.folder),
    };
    let is_usable = |parent: &Cgroup| {
        !parent.controllers.is_empty() && access(&parent.folder, Access::WRITE_OK).is_ok()
    };
    own.into_iter().filter_map(parent).filter(is_usable).collect()
}

fn delegated(own: &Path) -> Option<Cgroup> {
    let found = |folder: &Path, list: &str| Cgroup {
        folder: folder.to_owned(),
        version: CgroupVersion::Two,
        controllers: Controller::among(&read(folder.join(list))),
    };
    let below_own = found(own, "cgroup.subtree_control");
    if !below_own.controllers.is_empty() {
        return Some(below_own);
    }
    let parent = own.parent()?;
    // A move between two cgroups needs the right to write this file of their common ancestor.
    let owner = fs::metadata(parent.join("cgroup.procs")).ok()?.uid();
    // Root owns every cgroup, so only systemd's mark shows that one was given away.
    let is_marked = |name| getxattr(parent, name, &mut [0; 1]).is_ok();
    let is_ours = match geteuid() {
        user if user.is_root() => ["trusted.delegate", "user.delegate"].into_iter().any(is_marked),
        user => user.as_raw() == owner,
    };
    is_ours.then(|| found(parent, "cgroup.controllers"))
}

/// Joins the lines of `/proc/self/cgroup` to the mounts that show them.
fn own_cgroups(memberships: &str, mounts: &str) -> Vec<Cgroup> {
    let own = |membership: &str| {
        let (names, path) = membership.split_once(':')?.1.split_once(':')?;
        let (version, controllers) = match (names, Controller::among(names)) {
            ("", none) => (CgroupVersion::Two, none),
            (_, none) if none.is_empty() => return None,
            (_, some) => (CgroupVersion::One, some),
        };
        let folder = mounts.lines().rev().find_map(|mount| {
            let (place, source) = mount.split_once(" - cgroup")?;
            let is_the_one = match version {
                CgroupVersion::One => Controller::among(source) == controllers,
                CgroupVersion::Two => source.starts_with('2'),
            };
            let mut fields = place.split(' ').skip(3).filter(|_| is_the_one);
            let (root, point) = (fields.next()?, fields.next()?);
            Some(Path::new(point).join(Path::new(path).strip_prefix(root).ok()?))
        })?;
        // A cgroup outside this process's namespace shows as a path that climbs.
        (!path.starts_with("/..")).then_some(Cgroup { folder, version, controllers })
    };
    memberships.lines().filter_map(own).collect()
}

/// Returns nothing for a file that cannot be read.
pub(super) fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_cgroups_are_found_on_shared_and_partial_mounts() {
        let memberships = "5:cpuset:/\n4:memory:/docker/ab/job\n3:cpu,cpuacct:/\n2:pids:/elsewhere\n\
                           1:name=systemd:/\n0::/app.slice/a:b.scope\n";
        let mounts = "\
            30 25 0:30 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
            31 25 0:31 /docker/ab /cg/memory rw shared:9 - cgroup cgroup rw,memory\n\
            32 25 0:32 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            33 25 0:33 /docker/ab /cg/pids rw - cgroup cgroup rw,pids\n\
            34 25 0:34 / /cg/unified rw - cgroup2 cgroup2 rw,memory_recursiveprot\n";
        let cgroup = |folder: &str, version, names| Cgroup {
            folder: folder.into(),
            version,
            controllers: Controller::among(names),
        };
        let expected = [
            cgroup("/cg/memory/job", CgroupVersion::One, "memory"),
            cgroup("/cg/cpu,cpuacct", CgroupVersion::One, "cpu"),
            cgroup("/cg/unified/app.slice/a:b.scope", CgroupVersion::Two, ""),
        ];
        assert_eq!(own_cgroups(memberships, mounts), expected);
        assert_eq!(own_cgroups("0::/../outside\n", mounts), []);
    }
}
