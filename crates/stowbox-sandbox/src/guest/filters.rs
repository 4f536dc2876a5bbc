//! The seccomp programs, compiled from `seccomp.toml`.

use std::io;

use seccompiler::sock_filter;

include!(concat!(env!("OUT_DIR"), "/seccomp.rs"));

pub(super) fn apply(program: &[sock_filter]) -> io::Result<()> {
    seccompiler::apply_filter(program).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a filter that reads only the architecture and the call's number.
    fn verdict(program: &[sock_filter], architecture: u32, call: u32) -> u32 {
        let (mut at, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let jump = |holds| usize::from(if holds { jt } else { jf });
            at += 1;
            match code {
                0x05 => at += k as usize,
                0x06 => return k,
                0x15 => at += jump(loaded == k),
                0x20 => loaded = [call, architecture][k as usize / 4],
                0x35 => at += jump(loaded >= k),
                _ => panic!("unknown step {code:#x}"),
            }
        }
    }

    #[test]
    fn the_ranges_decide_as_the_compilers_list_does() {
        const I386: u32 = 0x4000_0003;
        const X32_BIT: u32 = 0x4000_0000;
        for architecture in [ALLOW[1].k, I386] {
            for call in (0..1024).chain(X32_BIT..X32_BIT + 1024).chain([u32::MAX]) {
                let expected = verdict(ALLOW_AS_COMPILED, architecture, call);
                assert_eq!(verdict(ALLOW, architecture, call), expected, "call {call}");
            }
        }
    }
}
