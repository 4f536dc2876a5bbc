//! Large files, ranges and archives.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use reqwest::Method;
use serde_json::json;

use super::files::{FILES, download, names, served};
use crate::support::{Answer, Served, text};

/// Bytes that neither repeat nor compress, so that a checkpoint cuts them into many pieces.
fn noise(length: usize) -> Vec<u8> {
    let mut state = 1_u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state.to_be_bytes()[0]
    };
    (0..length).map(next).collect()
}

#[test]
fn any_range_of_a_file_can_be_read_as_it_is_and_as_it_was() {
    let (_env, server) = served();
    for bytes in [noise(1000), [noise(3 << 20), vec![0; 9 << 20], noise(1 << 20)].concat()] {
        let size = bytes.len();
        Answer::to(server.request(Method::PUT, &format!("{FILES}?path=f")).body(bytes.clone()))
            .ok();
        let checkpoint = server.get("/workspaces/w").ok()["checkpoint"].clone();
        for moment in [String::new(), format!("&at={}", checkpoint.as_str().unwrap())] {
            let get = |headers: &[(&str, &str)]| {
                let request =
                    server.request(Method::GET, &format!("{FILES}/download?path=f{moment}"));
                Answer::to(
                    headers
                        .iter()
                        .fold(request, |request, (name, value)| request.header(*name, *value)),
                )
            };
            let whole = get(&[]);
            let tag = whole.headers["etag"].to_str().unwrap();
            assert!(whole.body == bytes && whole.headers["content-length"] == size.to_string());
            for (first, last) in
                [(0, 0), (size / 7, size / 2), (size / 2, size - 9), (size - 1, size - 1)]
            {
                let part = get(&[("range", &format!("bytes={first}-{last}")), ("if-range", tag)]);
                assert_eq!(part.status, 206);
                assert_eq!(part.headers["content-range"], format!("bytes {first}-{last}/{size}"));
                assert!(part.body == bytes[first..=last], "{first}-{last}{moment}");
            }
            get(&[("range", &format!("bytes={size}-"))]).fails(416, "past the end");
            assert_eq!(get(&[("range", "bytes=0-0"), ("if-range", "\"other\"")]).body.len(), size);
            assert_eq!(get(&[("if-none-match", &format!("\"other\", {tag}"))]).status, 304);
            get(&[("if-match", "\"other\"")]).fails(412, "has changed");
        }
    }
}

#[test]
fn a_large_files_tag_changes_with_a_write_that_keeps_its_size_and_time() {
    let (env, server) = served();
    let stored =
        Answer::to(server.request(Method::PUT, &format!("{FILES}?path=f")).body(noise(2 << 20)))
            .ok();
    assert_eq!(download(&server, "f").headers["etag"], text(&stored, "etag"));
    env.run(&["-w", "w"], "touch -r f /tmp/time; printf changed 1<>f; touch -r /tmp/time f")
        .success();
    assert_ne!(download(&server, "f").headers["etag"], text(&stored, "etag"));
}

/// Sends the start of an upload that claims `length`, and returns the answer.
fn send_short(server: &Served, length: u64) -> String {
    let address = server.url.trim_start_matches("http://");
    let (mut socket, token) = (TcpStream::connect(address).unwrap(), &server.token);
    let head = format!(
        "PUT /api/v1{FILES}?path=f HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
         Content-Length: {length}\r\n\r\nthe start"
    );
    socket.write_all(head.as_bytes()).unwrap();
    if length < 100 {
        socket.shutdown(Shutdown::Write).unwrap();
    }
    let mut start = Vec::new();
    socket.take(12).read_to_end(&mut start).unwrap();
    String::from_utf8(start).unwrap()
}

#[test]
fn an_upload_that_breaks_off_or_is_too_large_changes_nothing() {
    let (env, server) = served();
    env.write("state/config.toml", "disk = '2M'\n");
    server.put(FILES, json!({"path": "f", "content": "old"})).ok();
    assert_ne!(send_short(&server, 99), "HTTP/1.1 200");
    assert_eq!(send_short(&server, 1 << 40), "HTTP/1.1 413");
    let laptop = server.client();
    laptop
        .stowbox_with_input(&["files", "put", "w", "f"], noise(8 << 20))
        .exits_with(1)
        .says("at most 2");
    assert_eq!(download(&server, "f").text(), "old");
    assert_eq!(names(&server.get(FILES).ok()), ["f"]);
}

#[test]
fn a_folder_comes_as_an_archive_that_tar_reads() {
    let (env, server) = served();
    env.run(
        &["-w", "w"],
        "mkdir -p src/empty; echo hi >src/run; chmod 755 src/run; ln -s run src/link; touch other",
    )
    .success();
    env.write("src.tgz", server.get(&format!("{FILES}/archive?path=src")).body);
    let unpacked = env.host("mkdir out; cd out; tar xzpf ../src.tgz; find src -printf '%y %p\\n' | sort; test -x src/run; cat src/link");
    assert_eq!(unpacked, "d src\nd src/empty\nf src/run\nl src/link\nhi\n");

    let whole = server.get(&format!("{FILES}/archive?format=tar"));
    assert_eq!(whole.headers["content-disposition"], "attachment; filename=\"workspace.tar\"");
    env.write("whole.tar", whole.body);
    assert!(env.host("tar tf whole.tar").contains("workspace/other\n"));
    server.get(&format!("{FILES}/archive?path=other")).fails(400, "not a folder");
}
