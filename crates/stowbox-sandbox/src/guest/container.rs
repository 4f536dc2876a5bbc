//! The start-up of a guest that is the first process of a container.
//!
//! The container's PID namespace and its `/proc` serve as the sandbox's, since the kernel mounts no
//! new `/proc` where part of the old one is masked. The other namespaces are the guest's own, if the
//! container may make them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::exit;

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::binds::{self, DetachedMount};
use super::identity::HostUser;
use super::{plain_container, root};
use crate::channel::Channel;
use crate::error::{StepContext, StepFailure};
use crate::host_image::login_shell;
use crate::protocol::Startup;
use crate::spec::{Bind, BindAccess, Spec};
use crate::sys::SingleThreaded;

/// Folders whose entries are bound one by one, so that generated files can sit beside them.
const MIXED: [&str; 4] = ["/", "/etc", "/opt", "/var"];
/// Paths that belong to the container rather than to its image.
const LEFT_OUT: &str = "/dev /home /proc /run /sys /tmp";

/// A mount that the keeper has opened: its target, whether it is a folder, and the paths to hide in
/// it. `None` ends the list.
type MountMessage = Option<(PathBuf, bool, Vec<PathBuf>)>;

/// Waits at `socket` for one keeper, then runs as its guest. `variables` are the image's.
pub fn container_main(socket: &Path, variables: BTreeMap<String, String>) -> ! {
    let Ok((stream, _)) = UnixListener::bind(socket).and_then(|listener| listener.accept()) else {
        exit(1)
    };
    let keeper = Channel::from(OwnedFd::from(stream));
    if let Err(report) = run(&keeper, variables) {
        let _ = keeper.send(&report);
    }
    // Exit with 0, so that Kubernetes shows the keeper container's error instead of this empty one.
    exit(0)
}

fn run(keeper: &Channel, mut variables: BTreeMap<String, String>) -> Result<(), Startup> {
    let (single_threaded, user) =
        (SingleThreaded::check().step("start the guest")?, HostUser::choose());
    let refusal = plain_container::probe_namespaces(single_threaded, user)?;
    let has_namespaces = refusal.is_none();
    if has_namespaces {
        plain_container::enter_namespaces(single_threaded, user)?;
    }

    variables.retain(|name, _| name != "HOSTNAME" && !name.starts_with("KUBERNETES_"));
    variables.insert("SHELL".into(), login_shell().into());
    let namespace = File::open("/proc/self/ns/user").step("open a namespace")?;
    let pidfd = pidfd_open(getpid(), PidfdFlags::empty()).step("watch the guest")?;
    (keeper.send_with(&Startup::Hello { variables, refusal }, &[namespace.as_fd(), pidfd.as_fd()]))
        .step("answer the keeper")?;
    drop((namespace, pidfd));
    if !has_namespaces {
        return Ok(plain_container::finish_startup(single_threaded, keeper)?);
    }

    let mut spec: Spec = keeper.receive().step("read the sandbox's description")?;
    spec.subordinate_ids = None;
    let mut image = image_beside(&spec);
    spec.links.append(&mut image.links);
    let mut sources = binds::open(&image, &[], None)?;
    sources.extend(receive_sources(keeper)?);
    sources.sort_by_key(|source| source.target.components().count());
    let limits = spec.limits.open()?;
    super::finish_startup(single_threaded, spec, sources, limits, keeper)
}

/// Returns the binds and links that show this container's files, wherever `spec` puts nothing.
fn image_beside(spec: &Spec) -> Spec {
    let paths = (spec.files.iter().map(|file| &*file.path))
        .chain(spec.links.iter().map(|(path, _)| &**path))
        .chain(spec.binds.iter().map(|bind| &*bind.target))
        .chain(spec.folders.iter().map(|folder| &**folder))
        .chain(LEFT_OUT.split_whitespace().chain(MIXED).map(Path::new));
    let taken: BTreeSet<&Path> = paths.flat_map(Path::ancestors).collect();
    let mut image = Spec { binds: binds::devices(true).collect(), ..Spec::default() };
    let entries = MIXED.into_iter().flat_map(fs::read_dir).flatten().flatten();
    for path in entries.map(|entry| entry.path()).filter(|path| !taken.contains(&**path)) {
        match fs::read_link(&path) {
            Ok(target) => image.links.push((path, target)),
            Err(_) => image.binds.push(Bind::same_path(path, BindAccess::System)),
        }
    }
    image
}

fn receive_sources(keeper: &Channel) -> Result<Vec<DetachedMount>, StepFailure> {
    let mut sources = Vec::new();
    loop {
        let mut frame = keeper.receive_frame().step("receive a mount")?;
        let message: MountMessage = frame.message().step("receive a mount")?;
        let Some(((target, is_folder, to_hide), tree)) = message.zip(frame.descriptors.pop())
        else {
            return Ok(sources);
        };
        sources.push(DetachedMount { tree, target, is_folder, to_hide, sockets: Vec::new() });
    }
}

/// On the keeper's side: sends the guest `spec`, and a mount for each of its binds.
pub(super) fn send_mounts(
    single_threaded: SingleThreaded,
    spec: &Spec,
    descriptors: Vec<OwnedFd>,
) -> Result<(), StepFailure> {
    const ENTER: &str = "enter the guest's namespace";
    let parts = <[OwnedFd; 2]>::try_from(descriptors).map_err(|_| std::io::ErrorKind::InvalidInput);
    let [guest, namespace] = parts.step(ENTER)?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User)).step(ENTER)?;
    single_threaded.copy_mount_namespace().step(ENTER)?;
    root::leave_host_mounts()?;
    let (guest, sources) = (Channel::from(guest), binds::open(spec, &[], None)?);
    let send = |DetachedMount { tree, target, is_folder, to_hide, .. }| {
        let message: MountMessage = Some((target, is_folder, to_hide));
        guest.send_with(&message, &[tree.as_fd()])
    };
    (guest.send(spec))
        .and_then(|()| sources.into_iter().try_for_each(send))
        .and_then(|()| guest.send(&MountMessage::None))
        .step("hand the guest its mounts")
}
