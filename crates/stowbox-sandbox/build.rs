//! Compiles `seccomp.toml` into the BPF programs that the guest and its commands install.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use seccompiler::sock_filter;
use serde::Deserialize;
use serde_json::{Value, json};

const EPERM: u32 = 1;
const ENOSYS: u32 = 38;
const RETURN: u16 = 0x06;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const ALLOW: u32 = 0x7fff_0000;
const ERRNO: u32 = 0x0005_0000;
const TRACE: u32 = 0x7ff0_0000;
const USER_NOTIF: u32 = 0x7fc0_0000;

#[derive(Deserialize)]
struct Policy {
    allow: Vec<Group>,
    refuse: Vec<Rule>,
    strip_setid: Vec<Rule>,
    intercept: Vec<Rule>,
    loopback_socket: Vec<Rule>,
    landlocked: Vec<Group>,
    fake_success: Vec<Group>,
    fake_success_for_user: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    calls: Vec<String>,
    x86_64: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    calls: BTreeMap<String, u8>,
    x86_64: BTreeMap<String, u8>,
    equals: Vec<u32>,
    none_of: Vec<u32>,
    any_bit: Vec<u32>,
    previous_has_any_bit: Vec<u32>,
}

impl Rule {
    /// Returns the alternatives for one argument, each a list of conditions that must all hold.
    fn alternatives(&self, index: u8) -> Vec<Value> {
        let has_bit = |index: u8, bit: &u32| json!({"index": index, "type": "dword", "op": {"masked_eq": bit}, "val": bit});
        let compare = |op, value| json!({"index": index, "type": "dword", "op": op, "val": value});
        if !self.none_of.is_empty() {
            return vec![self.none_of.iter().map(|value| compare("ne", value)).collect()];
        }
        if self.equals.is_empty() && self.any_bit.is_empty() {
            return vec![Value::Null];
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

/// Rewrites a filter that allows calls by their numbers alone. The compiler spends five steps on each
/// number, and the kernel over a millisecond on loading those. Here each run of numbers takes three.
fn as_ranges(program: &[sock_filter]) -> Vec<sock_filter> {
    let step = |code, k, jt, jf| sock_filter { code, jt, jf, k };
    // The first four instructions check the architecture and load the syscall number.
    let (start, rest) = program.split_at(4);
    let allowed: BTreeSet<u32> =
        rest.iter().filter(|step| step.code == JUMP_IF_EQUAL).map(|step| step.k).collect();
    let mut ranges = start.to_vec();
    for run in Vec::from_iter(allowed).chunk_by(|one, next| one + 1 == *next) {
        ranges.extend([
            step(JUMP_IF_AT_LEAST, run[0], 0, 2),
            step(JUMP_IF_AT_LEAST, run[run.len() - 1] + 1, 1, 0),
            step(RETURN, ALLOW, 0, 0),
        ]);
    }
    ranges.push(step(RETURN, ERRNO | ENOSYS, 0, 0));
    ranges
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=seccomp.toml");
    let policy: Policy = toml::from_str(&fs::read_to_string("seccomp.toml")?)?;
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let is_x86 = arch == "x86_64";

    let named = |groups: &[Group]| -> Vec<Value> {
        (groups.iter())
            .flat_map(|group| group.calls.iter().chain(group.x86_64.iter().filter(|_| is_x86)))
            .map(|call| json!({"syscall": call}))
            .collect()
    };
    let matching = |kinds: &[&[Rule]]| {
        let mut matches = Vec::new();
        for rule in kinds.iter().copied().flatten() {
            for (call, index) in rule.calls.iter().chain(rule.x86_64.iter().filter(|_| is_x86)) {
                let alternatives = rule.alternatives(*index).into_iter();
                matches.extend(alternatives.map(|args| json!({"syscall": call, "args": args})));
            }
        }
        matches
    };
    let only = |action: Value, filter: Vec<Value>| json!({"match_action": action, "mismatch_action": "allow", "filter": filter});
    let Policy {
        allow,
        refuse,
        strip_setid,
        intercept,
        loopback_socket,
        landlocked,
        fake_success,
        fake_success_for_user,
    } = &policy;
    let filters = json!({
        "ALLOW": {"match_action": "allow", "mismatch_action": {"errno": ENOSYS}, "filter": named(allow)},
        "REFUSE": only(json!({"errno": EPERM}), matching(&[refuse, strip_setid])),
        "REFUSE_ROOT": only(json!({"errno": EPERM}), matching(&[refuse])),
        "NOTIFY": only(json!({"trace": 0}), matching(&[strip_setid, intercept])),
        "LOOPBACK_SOCKET": only(json!({"trace": 0}), matching(&[loopback_socket])),
        "LANDLOCKED": only(json!({"errno": EPERM}), named(landlocked)),
        "FAKE_SUCCESS": only(json!({"errno": 0}), named(fake_success)),
        "FAKE_SUCCESS_FOR_USER": only(json!({"errno": 0}), matching(&[fake_success_for_user])),
    });

    let target = arch.as_str().try_into().map_err(|_| format!("{arch} is not supported"))?;
    let programs = seccompiler::compile_from_json(filters.to_string().as_bytes(), target)?;
    let mut source = String::new();
    for (name, mut program) in BTreeMap::from_iter(programs) {
        if name == "ALLOW" {
            writeln!(
                source,
                "#[cfg(test)] const ALLOW_AS_COMPILED: &[sock_filter] = &{program:?};"
            )?;
            program = as_ranges(&program);
        }
        // seccompiler has no action for user notification, so `trace` is its placeholder.
        let returns = program.iter_mut().filter(|step| (step.code, step.k) == (RETURN, TRACE));
        returns.for_each(|step| step.k = USER_NOTIF);
        writeln!(source, "pub(super) const {name}: &[sock_filter] = &{program:?};")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("seccomp.rs"), source)?)
}
