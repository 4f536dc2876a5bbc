//! The build context that a `COPY` reads: a folder less its `.dockerignore`, or another image.

use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::error::{Error, Result};
use crate::unpack::normalize;
use crate::view::{LayerEntry, LayerView};

const WITHIN_A_NAME: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// A path from the context's root, and its entry.
pub(super) type ContextEntry = (PathBuf, LayerEntry);

pub(super) struct BuildContext {
    view: LayerView,
    /// Each pattern, and whether it ignores or excepts. The last that matches decides.
    rules: Vec<(Pattern, bool)>,
    hidden: Option<PathBuf>,
}

impl BuildContext {
    pub(super) fn of_image(view: LayerView) -> Self {
        Self { view, rules: Vec::new(), hidden: None }
    }

    pub(super) fn of_folder(folder: Option<&Path>, hidden: &Path) -> Result<Self> {
        let view = LayerView::new(folder.map(Path::to_owned).into_iter());
        let text = match view.read(".dockerignore") {
            Some(text) if !text.contains(['\0', '\u{fffd}']) => text,
            None if folder
                .is_none_or(|it| it.join(".dockerignore").symlink_metadata().is_err()) =>
            {
                String::new()
            }
            // Continuing would copy the files that `.dockerignore` excludes.
            _ => {
                let fault = "it is not a readable UTF-8 file of under 1 MiB within the context";
                return Err(Error::invalid(".dockerignore", fault));
            }
        };
        let lines = text.split(['\n', '\r']).map(str::trim);
        let rule = |line: &str| {
            let pattern = normalize(Path::new(line.trim_start_matches('!').trim()));
            let pattern = pattern.to_string_lossy().replace("**.", "**/*.");
            let pattern = Pattern::new(&pattern).map_err(|error| {
                Error::invalid(".dockerignore", format_args!("{line}: {}", error.msg))
            })?;
            Ok((pattern, !line.starts_with('!')))
        };
        let rules = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(rule);
        Ok(Self { rules: rules.collect::<Result<_>>()?, view, hidden: Some(hidden.into()) })
    }

    /// Returns what a source names, with links followed. Only a wildcard may match nothing.
    pub(super) fn find(&self, source: &str) -> Result<Vec<ContextEntry>, String> {
        let is_wild = |text: &str| text.contains(['*', '?', '[']);
        let look = |path: PathBuf| {
            let (real, node) = self.view.resolve(&path).ok()?;
            node.filter(|node| self.may_read(&path, node) && self.may_read(&real, node))
                .map(|node| (path, node))
        };
        let mut found = Vec::from_iter(look(PathBuf::new()));
        for name in normalize(Path::new(source)).iter().map(|name| name.to_string_lossy()) {
            let mut paths = Vec::new();
            for (folder, node) in found.iter().filter(|(_, node)| node.metadata.is_dir()) {
                match Pattern::new(&name).ok().filter(|_| is_wild(&name)) {
                    None => paths.push(folder.join(&*name)),
                    Some(pattern) => {
                        let children = node.children().map_err(|it| format!("{source}: {it}"))?;
                        let names = children.into_iter().map(|(name, _)| name);
                        let names = names.filter(|name| pattern.matches(&name.to_string_lossy()));
                        paths.extend(names.map(|name| folder.join(name)));
                    }
                }
            }
            found = paths.into_iter().filter_map(look).collect();
        }
        if !self.view.has("/") {
            return Err("this build has no context to copy from".into());
        } else if found.is_empty() && !is_wild(source) {
            return Err(format!("there is no {source} to copy, or .dockerignore leaves it out"));
        }
        Ok(found)
    }

    pub(super) fn children(&self, (path, folder): &ContextEntry) -> io::Result<Vec<ContextEntry>> {
        let all = folder.children()?.into_iter().map(|(name, node)| (path.join(name), node));
        Ok(all.filter(|(path, node)| self.may_read(path, node)).collect())
    }

    pub(super) fn ignores(&self, path: &Path) -> bool {
        let matches = |pattern: &Pattern| {
            let mut paths = path.ancestors().filter(|path| *path != Path::new(""));
            paths.any(|path| pattern.matches_path_with(path, WITHIN_A_NAME))
        };
        self.rules.iter().rfind(|(pattern, _)| matches(pattern)).is_some_and(|rule| rule.1)
    }

    /// An ignored folder is entered if an exception could name something in it.
    fn may_read(&self, path: &Path, node: &LayerEntry) -> bool {
        let has_exceptions = self.rules.iter().any(|(_, ignores)| !ignores);
        self.hidden.as_ref().is_none_or(|hidden| !node.host_path().starts_with(hidden))
            && ((node.metadata.is_dir() && has_exceptions) || !self.ignores(path))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_dockerignore_that_cannot_be_read_whole_stops_the_build() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(".dockerignore");
        let opens = || BuildContext::of_folder(Some(folder.path()), Path::new("/hidden")).is_ok();
        assert!(opens());
        std::os::unix::fs::symlink("../outside", &file).unwrap();
        assert!(!opens());
        fs::remove_file(&file).unwrap();
        fs::write(&file, "#\n".repeat(1 << 19) + ".env\n").unwrap();
        assert!(!opens());
        for other_encoding in [&b".\0e\0n\0v\0"[..], b"cl\xe9s"] {
            fs::write(&file, other_encoding).unwrap();
            assert!(!opens());
        }
    }

    #[test]
    fn rules_in_utf16_count() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(".dockerignore"), b"\xff\xfe.\0e\0n\0v\0").unwrap();
        let context = BuildContext::of_folder(Some(folder.path()), Path::new("/hidden")).unwrap();
        assert_eq!(context.rules, [(Pattern::new(".env").unwrap(), true)]);
    }

    #[test]
    fn any_line_end_separates_rules() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(".dockerignore"), "a\rb\r\nc\n").unwrap();
        let context = BuildContext::of_folder(Some(folder.path()), Path::new("/hidden")).unwrap();
        assert_eq!(
            Vec::from_iter(context.rules.iter().map(|rule| rule.0.as_str())),
            ["a", "b", "c"]
        );
    }
}
