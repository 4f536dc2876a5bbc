//! As much of HTTP/1.1 as git's client uses: one request a connection, with a streamed body.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use flate2::read::GzDecoder;

const MAX_HEAD: u64 = 16 << 10;

pub(super) struct Request<'a> {
    pub(super) method: String,
    pub(super) target: String,
    /// The client asked for version 2 of git's protocol.
    pub(super) version_2: bool,
    pub(super) body: Box<dyn Read + 'a>,
}

impl<'a> Request<'a> {
    pub(super) fn read(mut stream: &'a TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(64 << 10, stream);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.by_ref().take(MAX_HEAD - head.len() as u64).read_until(b'\n', &mut head)? == 0
            {
                return Err(malformed("the request's head is truncated or over 16 KiB"));
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(malformed)?;
        let header = |name: &str| {
            let found = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| String::from_utf8_lossy(header.value).to_ascii_lowercase())
        };

        let body: Box<dyn Read> =
            match (header("transfer-encoding").as_deref(), header("content-length")) {
                (Some("chunked"), _) => Box::new(Chunked { reader, left: 0, ended: false }),
                (Some(_), _) => return Err(malformed("the transfer encoding is unknown")),
                (None, length) => {
                    Box::new(reader.take(length.map_or(Ok(0), |n| n.parse()).map_err(malformed)?))
                }
            };
        let body: Box<dyn Read> = match header("content-encoding").as_deref() {
            Some("gzip" | "x-gzip") => Box::new(GzDecoder::new(body)),
            Some(_) => return Err(malformed("the content encoding is unknown")),
            None => body,
        };
        if header("expect").is_some() {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        Ok(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            version_2: header("git-protocol").is_some_and(|value| value.contains("version=2")),
            body,
        })
    }
}

struct Chunked<R> {
    reader: R,
    left: u64,
    ended: bool,
}

impl<R: BufRead> Chunked<R> {
    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.reader.by_ref().take(256).read_until(b'\n', &mut line)?;
        Ok(line)
    }
}

impl<R: BufRead> Read for Chunked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.ended {
            let Ok(httparse::Status::Complete((_, size))) =
                httparse::parse_chunk_size(&self.line()?)
            else {
                return Err(malformed("a chunk has no size"));
            };
            (self.left, self.ended) = (size, size == 0);
            if self.ended {
                self.line()?;
            }
        }
        if self.ended || buffer.is_empty() {
            return Ok(0);
        }
        let length = self.reader.by_ref().take(self.left).read(buffer)?;
        self.left -= length as u64;
        if length == 0 || (self.left == 0 && self.line()? != b"\r\n") {
            return Err(malformed("a chunk is truncated"));
        }
        Ok(length)
    }
}

/// Sends a response whose body ends with the connection.
pub(super) fn respond(
    mut stream: &TcpStream,
    status: &str,
    kind: &str,
    mut body: impl Read,
) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nCache-Control: no-cache\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    io::copy(&mut body, &mut stream).map(drop)
}

/// Sends text, which git shows to its user.
pub(super) fn refuse(stream: &TcpStream, status: &str, text: &str) -> io::Result<()> {
    respond(stream, status, "text/plain; charset=utf-8", format!("stowbox: {text}\n").as_bytes())
}

pub(super) fn malformed(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
