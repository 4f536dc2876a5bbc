//! A bare repository on the scratch machine.

use super::TestEnv;

pub(crate) struct Remote {
    /// Its absolute path.
    pub(crate) path: String,
}

impl Remote {
    /// Makes one whose `main` holds `README.md`.
    pub(crate) fn new(env: &TestEnv) -> Self {
        Self::with(env, "remote.git", "echo hello > README.md")
    }

    /// Makes one at `relative`, whose first commit holds what `script` writes.
    pub(crate) fn with(env: &TestEnv, relative: &str, script: &str) -> Self {
        let path = env.path(relative).display().to_string();
        env.host(&format!(
            "git init -q --bare -b main {path}; cd $(mktemp -d -p .); git init -q -b main
             {script}
             git add -A; git commit -qm first; git push -q {path} HEAD; rm -rf $PWD"
        ));
        Self { path }
    }

    /// Runs git on it, and returns the output without its last newline.
    #[track_caller]
    pub(crate) fn git(&self, env: &TestEnv, arguments: &str) -> String {
        env.host(&format!("git --git-dir {} {arguments}", self.path)).trim_end().to_owned()
    }

    /// Commits what `script` writes to `branch`, as someone else would.
    pub(crate) fn push(&self, env: &TestEnv, branch: &str, script: &str) {
        env.host(&format!(
            "cd $(mktemp -d -p .); git clone -q {} .; git checkout -q '{branch}' || git checkout -qb '{branch}'
             {script}
             git add -A; git commit -qm theirs; git push -q origin HEAD; rm -rf $PWD",
            self.path
        ));
    }

    #[track_caller]
    pub(crate) fn file(&self, env: &TestEnv, branch: &str, name: &str) -> String {
        self.git(env, &format!("show '{branch}:{name}'"))
    }

    #[track_caller]
    pub(crate) fn files(&self, env: &TestEnv, branch: &str) -> Vec<String> {
        self.git(env, &format!("ls-tree -r --name-only '{branch}'"))
            .lines()
            .map(Into::into)
            .collect()
    }

    pub(crate) fn refs(&self, env: &TestEnv) -> Vec<String> {
        self.git(env, "for-each-ref --format='%(refname:short)'").lines().map(Into::into).collect()
    }
}
