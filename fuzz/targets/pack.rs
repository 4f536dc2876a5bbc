//! Packs from a bucket: a sound one is still sound after thinning, and no other causes a panic.

#![no_main]

mod snapshot;

use format::blob::{Blob, PackId, hash};
use format::pack::{self, Encoder};
use snapshot::{error, format};

const BLOCKS: [&[u8]; 2] = [&[b'a'; 200], b"a second block, which does not compress"];

/// The block, offset and length of a blob.
type BlobPosition = (u8, u8, u8);

libfuzzer_sys::fuzz_target!(|input: (Vec<BlobPosition>, Vec<(u8, u8)>, &[u8])| {
    let (places, damage, tail) = input;
    let id = PackId::parse(&"0".repeat(32)).unwrap();
    let _ = pack::table(id, tail);

    let bytes = damaged_pack(&damage);
    let mut blobs: Vec<_> = places.into_iter().map(|place| blob(id, place)).collect();
    blobs.sort();
    let _ = pack::table(id, &bytes).map(|table| pack::has_waste(&table, &blobs));
    let compacted = pack::compact(id, &bytes, &blobs);
    if pack::check(id, &bytes, &blobs).is_ok() {
        pack::check(id, &compacted.unwrap(), &blobs).unwrap();
    }
});

/// Whoever can write to the bucket can also mend the checksum, so this does.
fn damaged_pack(damage: &[(u8, u8)]) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::new());
    for (number, plain) in (0..).zip(BLOCKS) {
        let stored = zstd::bulk::compress(plain, 1).unwrap();
        encoder.add(number, &stored, plain.len(), plain.len()).unwrap();
    }
    let mut bytes = encoder.finish().unwrap();
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    for (place, byte) in damage {
        body[usize::from(*place) % body.len()] = *byte;
    }
    *checksum = hash(body);
    bytes
}

fn blob(pack: PackId, (block, offset, length): BlobPosition) -> Blob {
    let (offset, length) = (offset.into(), length.into());
    let blob = Blob { pack, block: (block % 3).into(), offset, length, hash: [0; 32] };
    let bytes = BLOCKS.get(blob.block as usize).and_then(|plain| plain.get(blob.range()));
    Blob { hash: hash(bytes.unwrap_or_default()), ..blob }
}
