//! Responses through the proxy: where a stream is cut changes neither its count nor its masking.

#![no_main]

#[path = "../../crates/stowbox-egress/src/mask.rs"]
mod mask;

#[derive(Debug)]
pub enum Error {
    Mask(Box<dyn std::error::Error>),
}

#[path = "../../crates/stowbox-egress/src/meter"]
mod meter {
    mod scan;
    mod usage;

    pub fn count<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Option<usage::Usage> {
        let mut scanner = scan::UsageScanner::default();
        pieces.for_each(|piece| scanner.push(piece));
        scanner.usage()
    }
}

use std::sync::LazyLock;

use mask::Masker;

/// They overlap themselves and each other.
const SECRETS: [&str; 3] = ["xyxy", "xyxyz", "yz/\n"];

static MASKER: LazyLock<Masker> =
    LazyLock::new(|| Masker::new(SECRETS.map(|value| ("NAME", value))).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, body)) = input.split_first() else { return };
    let pieces = || body.chunks(usize::from(*size) + 1);
    assert_eq!(meter::count(pieces()), meter::count([body].into_iter()));

    let mut masker = MASKER.clone();
    let mut shown: Vec<u8> = pieces().flat_map(|piece| masker.push(piece).into_owned()).collect();
    shown.extend(masker.finish());
    assert_eq!(shown, *MASKER.mask_bytes(body));
    let shown = String::from_utf8_lossy(&shown);
    assert!(!SECRETS.iter().any(|secret| shown.contains(secret)));
});
