//! Keys are made while a test runs, so that the source holds nothing that looks like one.

use serde_json::Value;

use super::*;

const ALPHANUMERIC: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const HEX: &str = "0123456789abcdef";

fn random(seed: u32, alphabet: &str, length: usize) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    let pick = |byte: &u8| char::from(alphabet.as_bytes()[usize::from(*byte) % alphabet.len()]);
    bytes.iter().map(pick).collect()
}

fn token(length: usize) -> String {
    random(1, ALPHANUMERIC, length)
}

fn private_key() -> String {
    let lines: Vec<_> = (0..4).map(|seed| random(seed, ALPHANUMERIC, 64)).collect();
    let label = "PRIVATE KEY-----";
    format!("-----BEGIN {label}\n{}\n-----END {label}\n", lines.join("\n"))
}

fn found(path: &str, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    let visit = |it: Finding| found.push(format!("{}: {}", it.line, it.kind));
    Scanner::default().scan(&mut text.as_bytes(), EnvFile::at(path.as_bytes()), visit).unwrap();
    found.dedup();
    found
}

#[test]
fn nearly_every_random_key_of_a_common_kind_is_found() {
    let kinds = [
        ("ghp_", ALPHANUMERIC, 36),
        ("AKIA", "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 16),
        ("glpat-", ALPHANUMERIC, 20),
        ("npm_", ALPHANUMERIC, 36),
        ("sk_live_", ALPHANUMERIC, 24),
        ("sk-ant-oat01-", ALPHANUMERIC, 95),
        ("AIza", ALPHANUMERIC, 35),
        ("DATADOG_API_KEY=", HEX, 32),
    ];
    for (prefix, alphabet, length) in kinds {
        let is_missed = |seed: &u32| {
            found("a.js", &format!("use(\"{prefix}{}\")", random(*seed, alphabet, length)))
                .is_empty()
        };
        let missed = (0..200).filter(is_missed).count();
        assert!(missed <= 4, "{missed} of 200 keys that start with {prefix} were missed");
    }
}

#[test]
fn placeholders_checksums_and_encoded_data_pass() {
    let label = "RSA PRIVATE KEY-----";
    for text in [
        format!("ghp_{}", "x".repeat(36)),
        format!("ghp_{}", "ThisIsNotTheTokenThatYouAreAfterHere"),
        format!("AKIA{}EXAMPLE", random(1, "ABCDEFGH234567", 9)),
        format!("datadog_checksum = \"{}\"", random(1, HEX, 32)),
        format!("{}/AIza{}/{}", token(40), token(35), token(40)),
        format!("-----BEGIN {label}\n(your key goes here)\n-----END {label}"),
        "postgres://postgres:postgres@db.internal.net/app".into(),
    ] {
        assert_eq!(found("a.js", &text), [""; 0], "{text}");
    }
}

#[test]
fn a_private_key_is_found_in_json_and_when_its_start_is_cut_off() {
    let key = private_key();
    for text in [key.clone(), Value::from(key.as_str()).to_string(), key[40..].to_owned()] {
        assert!(found("a", &text)[0].ends_with("private-key"), "{text}");
        assert!(!Scanner::default().mask(&text).contains(&random(2, ALPHANUMERIC, 64)));
    }
}

#[test]
fn a_key_across_two_windows_is_found_once_and_on_its_line() {
    let window = usize::try_from(WINDOW).unwrap();
    for lines in [window - 10, window - rules::REACH - 10] {
        let text = format!("{}ghp_{}{}", "\n".repeat(lines), token(36), "\n".repeat(99));
        assert_eq!(found("a", &text), [format!("{}: github-pat", lines + 1)]);
    }
}

#[test]
fn what_counts_in_an_env_file_depends_on_its_name() {
    let text = format!(
        "NODE_ENV=test\nDB_PASSWORD=postgres\nAPI_KEY=${{KEY}}\nMAX_TOKEN=4096\nPIN_PASSWORD=hunter2\n\
         export SESSION_SECRET='{}' # new\nAPI_TOKEN=your-token-here\n",
        token(24)
    );
    let both = ["5: the value of PIN_PASSWORD", "6: the value of SESSION_SECRET"];
    assert_eq!(found("app/.env.local", &text), both);
    assert_eq!(found(".env.development.local", &text), both);
    assert_eq!(found(".dev.vars", &text), both);
    assert_eq!(found(".env.development", &format!("{text}A_PASSWORD=shop_dev_pw\n")), both);
    assert_eq!(found(".env.test", &text), both[1..]);
    assert_eq!(found(".env.example", &text), [""; 0]);
}

#[test]
fn only_the_secret_part_of_a_variable_counts() {
    let long = token(40);
    let hex = random(1, HEX, 32);
    let cases: [(&str, &str, &[&str]); 24] = [
        ("DB_PASSWORD_PROD", "plumtrees", &["plumtrees"]),
        ("DB_PASSWORD_ALICE", "Plumtree7", &["Plumtree7"]),
        ("PASSWORD_HASHER", "Argon2Hasher", &[]),
        ("PASSWORD_RESET_TIMEOUT", "259200000", &[]),
        ("TOKEN_HEADER", "X-Api-Token", &[]),
        ("AUTH_HEADER", &format!("Bearer {long}"), &[&long]),
        ("OTLP_HEADERS", &format!("a=b,Authorization=Basic {long}"), &[&long]),
        ("SITE_ADMIN_KEY", &hex, &[&hex]),
        ("CAPTCHA_SITE_KEY", &hex, &[]),
        ("REDIS_URL", "redis://:plum/tree7@h", &["plum/tree7"]),
        ("PACKAGE", "https://registry.test:8080/left-pad@1.3.0", &[]),
        ("PGPASSWORD", "plum71", &["PGPASSWORD=plum71"]),
        ("MAX_TOKEN", "4096", &[]),
        ("NODE_ENV", "production", &[]),
        ("POSTGRES_PASSWORD", "postgres", &[]),
        ("GIT_COMMIT", &random(1, HEX, 40), &[]),
        ("TOKEN_FILE", "/run/secrets/token", &[]),
        ("NEXT_PUBLIC_SITE_KEY", &long, &[]),
        ("ÄÖ_PASSWORD", "=:@://", &[]),
        ("DB_PASSWORD", "wörter im wald", &["wörter im wald"]),
        ("ANYTHING", &long, &[&long]),
        ("DATABASE_URL", "mysql://app:plum%2Ftree7@db/app", &["plum%2Ftree7", "plum/tree7"]),
        ("CONNECTION", "Server=db;Password=plumtree7;", &["plumtree7"]),
        ("CHAT_WEBHOOK_URL", &format!("https://chat.test/hooks/1/{long}"), &[&long]),
    ];
    for (name, value, expected) in cases {
        assert_eq!(secrets_in_variable(name, value), expected, "{name}");
    }
}

#[test]
fn an_attached_file_gives_its_secrets_and_not_its_data() {
    let long = token(40);
    let values = |name: &str, text: &str| -> Vec<String> {
        secrets_in_file(name, text.as_bytes()).into_iter().map(|(_, value)| value).collect()
    };
    assert_eq!(values("key.txt", &format!("{long}\n")), [long.as_str()]);
    assert_eq!(values("login.json", r#"{"db":{"password":"plumtree7"}}"#), ["plumtree7"]);
    assert!(values("id", &private_key()).contains(&random(0, ALPHANUMERIC, 64)));
    assert_eq!(values(".netrc", "machine h\n  login me\n  password plumtree7\n"), ["plumtree7"]);
    assert_eq!(values(".pgpass", "h:*:db:me:plumtree7\n"), ["plumtree7"]);
    assert_eq!(values("m.xml", &format!("<a>\n<password>{long}</password></a>")), [long.as_str()]);
    assert_eq!(values("accessKeys.csv", &format!("User,Key\nme,{long}\n")), [long.as_str()]);
    assert_eq!(values("passwords.txt", "me plumtree7\n"), ["me plumtree7"]);
    assert_eq!(values("orders.csv", &format!("id,total\n{long},3\n")), [""; 0]);
    assert_eq!(values("reset-password.txt", "Send a link to whoever asks for one.\n"), [""; 0]);
    let data = format!(r#"{{"cursor":"{long}","password":"Passwort","noToken":"Kein Token da"}}"#);
    assert_eq!(values("de.json", &data), [""; 0]);
}

#[test]
fn an_attached_binary_file_is_a_key_by_its_name_or_its_randomness() {
    let mut noise = [0; 2000];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    let is_key = |name: &str, content: &[u8]| !secrets_in_file(name, content).is_empty();
    assert!(is_key("unlock", &noise[..32]) && is_key("service.keytab", &noise));
    assert!(!is_key("key.png", &noise[..200]) && !is_key("firmware.bin", &noise));
    assert!(!is_key("talk.key", &[b"PK\x03\x04", &noise[..]].concat()));
    assert!(!is_key(
        "prices.csv",
        b"item,price\ncaf\xe9,3\nth\xe9,2\ncr\xeape,3\ncaf\xe9 cr\xe8me,3\n"
    ));
}

#[test]
fn a_private_key_is_found_in_base64_wherever_it_starts() {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    let certificate = private_key().replace("PRIVATE KEY", "CERTIFICATE");
    for lead in ["", "a", "ab", &certificate] {
        let yaml =
            |pem: &str| format!("data:\n  a: {}\n", BASE64_STANDARD.encode([lead, pem].concat()));
        assert_eq!(found("a.yaml", &yaml(&private_key())), ["2: private-key"]);
        assert_eq!(found("a.yaml", &yaml(&certificate)), [""; 0]);
    }
}

#[test]
fn a_value_is_masked_across_the_line_breaks_of_base64() {
    let (scanner, digits) = (Scanner::default(), token(200));
    scanner.add(&Kind::Stored, [&digits[50..160]]);
    let text = format!("a:\n  {}\r\n  {}\n  {}\n", &digits[..76], &digits[76..152], &digits[152..]);
    assert_eq!(scanner.mask(&text), format!("a:\n  {}***{}\n", &digits[..50], &digits[160..]));
}
