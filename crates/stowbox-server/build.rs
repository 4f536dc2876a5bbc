//! Lists the dashboard's files for `src/dashboard.rs` to embed. There is no bundling step.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FOLDER: &str = "dashboard";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut assets = Vec::new();
    list(Path::new(FOLDER), &mut assets)?;
    assets.sort();
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    fs::write(PathBuf::from(out).join("assets.rs"), format!("&[{}]", assets.join(",\n")))
}

fn list(folder: &Path, assets: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let file = entry?.path();
        if file.is_dir() {
            list(&file, assets)?;
        } else if let Some(media_type) = media_type(&file) {
            let mut hasher = DefaultHasher::new();
            hasher.write(&fs::read(&file)?);
            let etag = format!("\"{:016x}\"", hasher.finish());
            let path = file.strip_prefix(FOLDER).map_err(io::Error::other)?;
            assets.push(format!(
                "Asset {{ path: {path:?}, media_type: {media_type:?}, etag: {etag:?}, \
                 bytes: include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?})) }}"
            ));
        }
    }
    Ok(())
}

/// Returns `None` for files that are not served, such as type declarations.
fn media_type(file: &Path) -> Option<&'static str> {
    Some(match file.extension().or(file.file_name())?.to_str()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" | "mjs" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        "woff2" => "font/woff2",
        "LICENSE" => "text/plain; charset=utf-8",
        _ => return None,
    })
}
