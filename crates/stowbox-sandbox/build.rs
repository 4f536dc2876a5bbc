//! Compiles `seccomp.toml` into the two BPF programs that the guest installs.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use serde::Deserialize;
use serde_json::{Value, json};

const EPERM: u32 = 1;
const ENOSYS: u32 = 38;

#[derive(Deserialize)]
struct Policy {
    allow: Vec<Allow>,
    refuse: Vec<Refuse>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allow {
    calls: Vec<String>,
    x86_64: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refuse {
    calls: BTreeMap<String, u8>,
    x86_64: BTreeMap<String, u8>,
    equals: Vec<u32>,
    none_of: Vec<u32>,
    any_bit: Vec<u32>,
    previous_has_any_bit: Vec<u32>,
}

impl Refuse {
    /// Returns the alternatives for one argument, each a list of conditions that must all hold.
    fn alternatives(&self, index: u8) -> Vec<Value> {
        let has_bit = |index: u8, bit: &u32| json!({"index": index, "type": "dword", "op": {"masked_eq": bit}, "val": bit});
        let compare = |op, value| json!({"index": index, "type": "dword", "op": op, "val": value});
        if !self.none_of.is_empty() {
            return vec![self.none_of.iter().map(|value| compare("ne", value)).collect()];
        }
        let tests = self
            .equals
            .iter()
            .map(|value| compare("eq", value))
            .chain(self.any_bit.iter().map(|bit| has_bit(index, bit)));
        tests
            .flat_map(|test| match self.previous_has_any_bit.as_slice() {
                [] => vec![json!([test])],
                bits => bits.iter().map(|bit| json!([test, has_bit(index - 1, bit)])).collect(),
            })
            .collect()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=seccomp.toml");
    let policy: Policy = toml::from_str(&fs::read_to_string("seccomp.toml")?)?;
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let is_x86 = arch == "x86_64";

    let allowed: Vec<Value> = (policy.allow.iter())
        .flat_map(|group| group.calls.iter().chain(group.x86_64.iter().filter(|_| is_x86)))
        .map(|call| json!({"syscall": call}))
        .collect();
    let mut refused = Vec::new();
    for rule in &policy.refuse {
        for (call, index) in rule.calls.iter().chain(rule.x86_64.iter().filter(|_| is_x86)) {
            let alternatives = rule.alternatives(*index).into_iter();
            refused.extend(alternatives.map(|args| json!({"syscall": call, "args": args})));
        }
    }
    let filters = json!({
        "ALLOW": {"match_action": "allow", "mismatch_action": {"errno": ENOSYS}, "filter": allowed},
        "REFUSE": {"match_action": {"errno": EPERM}, "mismatch_action": "allow", "filter": refused},
    });

    let target = arch.as_str().try_into().map_err(|_| format!("{arch} is not supported"))?;
    let programs = seccompiler::compile_from_json(filters.to_string().as_bytes(), target)?;
    let mut source = String::new();
    for (name, program) in BTreeMap::from_iter(programs) {
        writeln!(source, "const {name}: &[sock_filter] = &{program:?};")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("seccomp.rs"), source)?)
}
