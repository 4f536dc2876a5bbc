//! Masking of exposed secrets in output.

use std::borrow::Cow;

use proptest::collection::vec;
use proptest::test_runner::{Config, RngSeed};
use stowbox_egress::Masker;

#[test]
fn a_value_split_across_writes_is_masked() {
    let mut masker = Masker::new([("PASSWORD", "hunter2")]).unwrap();
    assert_eq!(*masker.push(b"log in with hun"), *b"log in with ");
    assert_eq!(*masker.push(b"ter2"), *b"[masked:PASSWORD]");
}

#[test]
fn a_false_start_is_let_go() {
    let mut masker = Masker::new([("PASSWORD", "hunter2")]).unwrap();
    assert_eq!(*masker.push(b"hun"), *b"");
    assert_eq!(*masker.push(b"gry hunt"), *b"hungry ");
    assert_eq!(masker.finish(), b"hunt");
}

#[test]
fn escaped_forms_are_masked() {
    let masker = Masker::new([("K", "é\"a/b\nc")]).unwrap();
    for form in ["é\"a/b\r\nc", r#"é\"a/b\nc"#, r#"\u00e9\"a/b\nc"#, "%C3%A9%22a%2Fb%0Ac"] {
        assert_eq!(masker.mask(&format!("<{form}>")), "<[masked:K]>");
    }
}

#[test]
fn with_nothing_to_mask_nothing_is_copied() {
    let mut masker = Masker::new([("EMPTY", "")]).unwrap();
    assert!(masker.is_empty());
    assert!(matches!(masker.push(b"\xff text"), Cow::Borrowed(b"\xff text")));
}

proptest::proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_output_does_not_depend_on_the_writes(
        values in vec("[xy]{1,5}", 1..4),
        writes in vec("[xy ]{0,6}", 0..12),
    ) {
        let mut masker = Masker::new(values.iter().map(|value| (value.len().to_string(), value))).unwrap();
        let mut streamed: Vec<u8> =
            writes.iter().flat_map(|write| masker.push(write.as_bytes()).into_owned()).collect();
        streamed.extend(masker.finish());
        let streamed = String::from_utf8(streamed).unwrap();

        assert_eq!(streamed, masker.mask(&writes.concat()));
        assert!(values.iter().all(|value| !streamed.contains(value)));
    }
}
