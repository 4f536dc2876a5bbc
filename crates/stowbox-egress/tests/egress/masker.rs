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

#[test]
fn a_value_is_masked_in_hex_and_wherever_it_starts_in_base64() {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    let masker = Masker::new([("K", "plum-tree-71")]).unwrap();
    assert_eq!(masker.mask("706c756d2d747265652d3731"), "[masked:K]");
    for before in ["", "a", "a:"] {
        let encoded = BASE64_STANDARD.encode(format!("{before}plum-tree-71\n"));
        assert!(masker.mask(&encoded).contains("[masked:K]"), "{encoded}");
    }
}

#[test]
fn a_value_that_is_added_later_is_masked_in_a_stream_that_has_begun() {
    let masker = Masker::default();
    let mut stream = masker.clone();
    masker.add([("PASSWORD", "hunter2")]).unwrap();
    assert_eq!(*stream.push(b"hunter2"), *b"[masked:PASSWORD]");
}

#[test]
fn a_terminal_shows_typed_letters_at_once_and_only_a_value_s_start() {
    let mut masker = Masker::new([("K", "hunter2")]).unwrap().echoing();
    let mut typed = |text: &str| -> Vec<String> {
        text.bytes().map(|key| String::from_utf8_lossy(&masker.push(&[key])).into_owned()).collect()
    };
    assert_eq!(typed("hunt "), ["h", "u", "n", "", "t "]);
    assert_eq!(typed("hunter2").concat(), "hun[masked:K]");
}
