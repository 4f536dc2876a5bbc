//! Trees and heads from a bucket: what decodes has safe names, and encodes to the same bytes.

#![no_main]

mod snapshot;

use format::head::Head;
use format::tree::{Piece, TreeEntry, TreePage};
use snapshot::{error, format};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(entries) = TreeEntry::decode_all(input) {
        for TreeEntry { name, .. } in &entries {
            assert!(!name.is_empty() && !name.contains(&b'/') && name != b"..");
            assert!(TreeEntry::find(&entries, name).is_some());
        }
        assert_eq!(encode(&entries, TreeEntry::encode), input);
    }
    if let Some(pages) = TreePage::decode_all(input) {
        assert_eq!(encode(&pages, TreePage::encode), input);
    }
    if let Some((size, list)) = input.split_first()
        && let Some(pieces) = Piece::decode_all(list, u64::from(*size))
    {
        assert_eq!(encode(&pieces, Piece::encode), list);
    }
    if let Ok(head) = format::from_json::<Head>(input, "a head") {
        assert_eq!(format::from_json::<Head>(&format::to_json(&head), "a head").unwrap(), head);
    }
});

fn encode<T>(items: &[T], encode_one: fn(&T, &mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    items.iter().for_each(|item| encode_one(item, &mut bytes));
    bytes
}
