//! Classifies text by its characters as a secret, a placeholder or ordinary words.

/// Substrings of placeholders and of vendors' documented examples, too long to occur by chance.
const MARKS: [&str; 17] = [
    "example",
    "sample",
    "dummy",
    "placeholder",
    "changeme",
    "redacted",
    "notreal",
    "xxxxx",
    "00000000",
    "deadbeef",
    "...",
    "***",
    // Stripe, GitHub, and the emulators of Azure's storage and Cosmos DB.
    "4ec39hqlyjwdarjt",
    "bqokikjovbii2hlw",
    "16c7e42f292c6912",
    "eby8vdm02xnocqfl",
    "c2y6ydjf5/r+ob0n",
];
/// Short placeholder words, which count only in one letter case and not in a mix.
const SHORT_MARKS: [&str; 6] = ["fake", "FAKE", "mock", "MOCK", "your", "YOUR"];
/// The words of default passwords and of requests to fill in a value.
const COMMON_WORDS: &str = "a access admin an api app auth bar baz change changeit ci client db \
    default dev development disabled dummy elastic enabled example fake false foo for goes guest \
    here in insecure insert is it jwt key keyboard cat local localhost mariadb me minio mock mongo \
    my mysql no none not null only pass passwd password placeholder please postgres postgresql prod \
    production rabbitmq real redis replace required root sample secret secure sk some string super \
    test testing the this todo token true undefined unset unused user value very with x your";
const LONGEST_WORD: usize = 16;
/// The length of a placeholder sequence such as `123456789` or `abcdefghi`.
const SEQUENCE: usize = 9;

/// Returns whether `value` shows that it is not a real key.
pub(super) fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let counts_up = |run: &[u8]| run.windows(2).all(|pair| pair[0].wrapping_add(1) == pair[1]);
    MARKS.iter().any(|mark| lower.contains(mark))
        || SHORT_MARKS.iter().any(|mark| value.contains(mark))
        || lower.as_bytes().windows(SEQUENCE).any(counts_up)
}

/// Returns whether `value` refers to another, as `${NAME}` and `<your key>` do.
pub(super) fn is_reference(value: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    ["${", "$(", "{{", "<%", "op://", "encrypted:", "ENC["].iter().any(|it| value.contains(it))
        || value.strip_prefix('$').is_some_and(is_name)
        || [('<', '>'), ('[', ']'), ('%', '%')]
            .iter()
            .any(|(open, close)| value.starts_with(*open) && value.ends_with(*close))
}

/// Returns whether `value` is only common words and small numbers, as `postgres` and `test-key-1`
/// are.
pub(super) fn is_common(value: &str) -> bool {
    let is_small = |digits: &str| digits.len() <= 4 || "1234567890".starts_with(digits);
    let lower = value.to_lowercase();
    lower.split(|c: char| !c.is_ascii_digit()).all(is_small)
        && lower.split(|c: char| !c.is_alphabetic()).all(is_compound)
}

fn is_compound(letters: &str) -> bool {
    // Each entry says whether common words fill `letters` up to that position.
    let mut filled = vec![false; letters.len() + 1];
    filled[0] = true;
    for (start, _) in letters.char_indices() {
        if filled[start] {
            let next = COMMON_WORDS.split(' ').filter(|word| letters[start..].starts_with(word));
            next.for_each(|word| filled[start + word.len()] = true);
        }
    }
    filled[letters.len()]
}

/// Returns whether a program, and not a person, seems to have made `value`.
pub(super) fn is_random(value: &str) -> bool {
    let (mut readable, mut all) = (0, 0);
    for piece in value.split(|c: char| !c.is_ascii_alphanumeric()) {
        let is_short = piece.len() <= 3 && piece.bytes().all(|byte| byte.is_ascii_lowercase());
        let words = words(piece).filter(|word| is_short || is_pronounceable(word));
        readable += words.map(str::len).sum::<usize>();
        all += piece.len();
    }
    readable * 4 < all * 3
}

/// Splits at punctuation, and where the case or the kind of character changes.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let continues = |a: &u8, b: &u8| {
        (a.is_ascii_digit() && b.is_ascii_digit())
            || (a.is_ascii_uppercase() && b.is_ascii_alphabetic())
            || (a.is_ascii_lowercase() && b.is_ascii_lowercase())
    };
    let runs = text.as_bytes().chunk_by(continues).filter(|run| run[0].is_ascii_alphanumeric());
    runs.filter_map(|run| str::from_utf8(run).ok())
}

fn is_pronounceable(word: &str) -> bool {
    let is_vowel = |c: char| "aeiouyAEIOUY".contains(c);
    (3..=LONGEST_WORD).contains(&word.len())
        && !(word[1..].contains(char::is_uppercase) && word.contains(char::is_lowercase))
        && word.matches(is_vowel).count() * 5 >= word.len()
        && word.split(is_vowel).all(|consonants| consonants.len() <= 4)
}

/// Returns the Shannon entropy of `value`, in bits for each byte.
pub(super) fn entropy(value: &str) -> f64 {
    let mut counts = [0_u32; 256];
    value.bytes().for_each(|byte| counts[usize::from(byte)] += 1);
    let total = f64::from(counts.iter().sum::<u32>());
    let shares = counts.iter().filter(|count| **count > 0).map(|count| f64::from(*count) / total);
    -shares.map(|share| share * share.log2()).sum::<f64>()
}
