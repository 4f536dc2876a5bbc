//! Images: pulled from a real registry, loaded, built and run.

mod build;
mod home_tools;
mod pull;
mod root;
mod server;
mod standard;

use std::fs;

use crate::support::{TestEnv, required, text};

/// Succeeds only on the sample image with both of its layers.
const IS_SAMPLE: &str = "test $(cat /etc/layer) = 2; test ! -e /etc/removed
    test \"$(ls -A /opt/data | xargs)\" = 'new twin'; test $(stat -c %h /opt/data/twin) = 2
    test \"$GREETING\" = 'hello there'";

/// Returns the reference of an image in the real registry.
fn published(name: &str) -> String {
    format!("{}/{name}", required("OCI_REGISTRY"))
}

fn names(env: &TestEnv) -> Vec<String> {
    let images = env.stowbox(&["image", "ls", "--json"]).success().json();
    images.as_array().unwrap().iter().map(|image| text(image, "name").to_owned()).collect()
}

/// Counts the layers, and what is half done.
fn stored(env: &TestEnv) -> [usize; 2] {
    ["images/layers", "images/work"]
        .map(|folder| fs::read_dir(env.state(folder)).into_iter().flatten().count())
}
