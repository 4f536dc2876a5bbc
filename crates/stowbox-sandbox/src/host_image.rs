//! The `host` image: the host's programs and libraries, with a generated `/etc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::spec::{Bind, BindAccess, GeneratedFile, Spec, USER_HOME, USER_ID, USER_NAME};
use crate::transparent_proxy::NAME_SERVER;

pub(crate) const HOSTNAME: &str = "stowbox";

/// Folders on some systems, links into `/usr` on most.
const PROGRAM_FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// The parts of `/etc` that programs in `/usr` need. None holds a user's account or key.
const SHARED_ETC: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "chromium.d",
    "crypto-policies",
    "fonts",
    "ld.so.cache",
    "localtime",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
];

/// Debian keeps part of each of these runtimes in a versioned folder of `/etc`.
const SHARED_ETC_PREFIXES: &[&str] = &["java-", "php"];

/// Where npm, pip and git keep the whole machine's settings, if they are installed in `/usr`.
const SETTINGS_FILES: &[&str] = &[
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/usr/pip.conf",
    "/usr/local/pip.conf",
    "/usr/local/etc/gitconfig",
];

impl Spec {
    /// Returns the `host` image, to which the caller adds its own folders and files.
    pub fn host_image() -> Self {
        let mut spec = Self { files: generated_etc(), ..Self::default() };
        for folder in PROGRAM_FOLDERS {
            match fs::read_link(folder) {
                Ok(target) => spec.links.push((folder.into(), target)),
                Err(_) => spec.binds.push(Bind::same_path(folder, BindAccess::System)),
            }
        }
        let versioned = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
            let name = entry.file_name();
            SHARED_ETC_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        });
        let shared = SHARED_ETC.iter().map(|name| Path::new("/etc").join(name));
        let shared = shared.chain(versioned.map(|entry| entry.path()));
        spec.binds.extend(shared.map(|path| Bind::same_path(path, BindAccess::System)));
        let present =
            SETTINGS_FILES.iter().copied().filter(|path| is_reachable_file(path.as_ref()));
        let with_login = present.filter(|path| fs::read(path).is_ok_and(|it| has_login(&it)));
        spec.binds.extend(with_login.map(Bind::empty_file));
        spec.links.push(("/etc/mtab".into(), "/proc/self/mounts".into()));
        spec.links.push(("/var/tmp".into(), "/tmp".into()));
        spec
    }
}

/// Returns whether a settings file holds a token, a password, or a URL with either.
fn has_login(settings: &[u8]) -> bool {
    let text = String::from_utf8_lossy(settings).to_lowercase();
    let mut hosts = text.split("://").skip(1).filter_map(|url| url.split(['/', '\n']).next());
    ["_auth", "password", "extraheader"].iter().any(|word| text.contains(word))
        || hosts.any(|host| host.contains('@'))
}

/// Returns whether `path` is a regular file under real folders that any user may enter.
fn is_reachable_file(path: &Path) -> bool {
    let is_open = |folder: &Path| {
        folder.symlink_metadata().is_ok_and(|found| found.is_dir() && found.mode() & 1 != 0)
    };
    path.symlink_metadata().is_ok_and(|found| found.is_file())
        && path.ancestors().skip(1).all(is_open)
}

/// Returns the shell of the sandbox's user.
pub fn login_shell() -> &'static str {
    if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }
}

pub(crate) fn generated_etc() -> Vec<GeneratedFile> {
    let shell = login_shell();
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{USER_NAME}:x:{USER_ID}:{USER_ID}::{USER_HOME}:{shell}\n\
         nobody:x:65534:65534::/nonexistent:/bin/false\n"
    );
    vec![
        GeneratedFile::new("/etc/passwd", passwd),
        GeneratedFile::new(
            "/etc/group",
            format!("root:x:0:\n{USER_NAME}:x:{USER_ID}:\nnogroup:x:65534:\n"),
        ),
        GeneratedFile::new("/etc/hostname", format!("{HOSTNAME}\n")),
        GeneratedFile::new(
            "/etc/hosts",
            format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"),
        ),
        GeneratedFile::new("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        GeneratedFile::new("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\n")),
    ]
}
