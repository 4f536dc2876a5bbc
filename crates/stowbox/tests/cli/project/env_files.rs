//! The reader behind `--env-file`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use stowbox_engine::Result;

use super::as_people_save;

fn read(content: impl AsRef<[u8]>) -> Result<BTreeMap<String, String>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.env");
    std::fs::write(&path, content).unwrap();
    read_env_file(&path)
}

fn read_env_file(
    path: &Path,
) -> stowbox_engine::Result<std::collections::BTreeMap<String, String>> {
    stowbox_engine::settings::read_env_file(std::fs::File::open(path).unwrap(), path)
}

#[test]
fn values_arrive_unchanged_however_the_file_was_saved() {
    let lines = [
        ("PASSWORD=pa$word#1", "pa$word#1"),
        ("LITERAL=$PATH ${PATH} $(id) `id`", "$PATH ${PATH} $(id) `id`"),
        ("QUOTED=\"$PATH # kept\" # dropped", "$PATH # kept"),
        ("  export\tSPACED = two words  # comment", "two words"),
        ("export=1", "1"),
        ("EQUATION=a=b", "a=b"),
        ("COLOUR=#fff", "#fff"),
        ("EMPTY=", ""),
        ("COMMENTED= # nothing", ""),
        ("APOSTROPHE=it's", "it's"),
        (r"SHELL='it'\''s'", "it's"),
        (r"FOLDER='C:\new\'", r"C:\new\"),
        (r#"ESCAPED="a\nb \"c\" \$d \\ \x""#, "a\nb \"c\" $d \\ \\x"),
        ("PEM=\"one\n\n# two\nthree\"", "one\n\n# two\nthree"),
        ("UNICODE=日本 🙂", "日本 🙂"),
    ];
    let file: String = lines.map(|(line, _)| format!("# OLD=\"unclosed\n\n{line}\n")).concat();
    let name =
        |line: &str| line.split('=').next().unwrap().split_whitespace().last().unwrap().to_owned();
    let expected = BTreeMap::from(lines.map(|(line, value)| (name(line), value.to_owned())));
    for saved in as_people_save(&file) {
        assert_eq!(read(saved).unwrap(), expected);
    }
}

#[test]
fn the_last_of_joined_files_wins() {
    assert_eq!(read("\u{feff}A=1\n\u{feff}A=2\n").unwrap()["A"], "2");
}

#[test]
fn an_error_names_the_line_and_never_a_value() {
    let faults: [(&[u8], &str); 8] = [
        (b"hunter2", "expected NAME=VALUE"),
        (b"hunter2 x=1", "a variable's name may hold only"),
        (b"=hunter2", "a variable's name may hold only"),
        (b"B=\"hunter2", "the quote is never closed"),
        (b"B='a' hunter2", "text follows the closing quote"),
        ("B=“hunter2”".as_bytes(), "the value has curly quotes"),
        (b"B=hunter2\xe9", "this is not UTF-8 text"),
        (b"B=hunter2\0", "this is not UTF-8 text"),
    ];
    for (line, fault) in faults {
        let error = read([b"A='1\r\n2'\r\n", line, b"\r\nC=3\r\n"].concat()).unwrap_err();
        assert!(error.message.contains(&format!("app.env:3: {fault}")), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn a_pipe_is_read_and_an_endless_file_is_refused() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"A=1\n").unwrap();
    drop(writer);
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    assert_eq!(read_env_file(Path::new(&path)).unwrap()["A"], "1");
    let error = read_env_file(Path::new("/dev/zero")).unwrap_err();
    assert_eq!(error.message, "/dev/zero is larger than 1 MiB");
}
