//! Reads a `multipart/form-data` body, one file at a time.
//!
//! The parser buffers all that it is given, so it gets a chunk only when it needs more input.

use std::convert::Infallible;
use std::io::Read;
use std::pin::pin;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::task::{Context, Poll, Waker};

use axum::body::Bytes;
use futures_util::stream;
use multer::Multipart;
use stowbox_engine::{Error, ErrorKind, Result};

use super::Upload;
use super::upload::Chunks;

/// The most input that the parser may consume without output, which bounds a part's headers.
const MAX_HEADER_BYTES: usize = 1 << 20;

pub(crate) struct Form {
    parser: Multipart<'static>,
    feed: Feed,
}

struct Feed {
    upload: Upload,
    /// `None` once the body has ended.
    to_parser: Option<Sender<Bytes>>,
}

impl Form {
    pub(crate) fn new(upload: Upload, content_type: &str) -> Result<Self> {
        let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
        let (to_parser, fed) = mpsc::channel();
        let chunks = stream::poll_fn(move |_| match fed.try_recv() {
            Ok(chunk) => Poll::Ready(Some(Ok::<Bytes, Infallible>(chunk))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        });
        let feed = Feed { upload, to_parser: Some(to_parser) };
        Ok(Self { parser: Multipart::new(chunks, boundary), feed })
    }

    /// Returns the next part's file name, or else its name, and its content.
    pub(crate) fn next_file(&mut self) -> Result<Option<(String, impl Read)>> {
        let Self { parser, feed } = self;
        let Some(mut part) = feed.drive(parser.next_field())? else { return Ok(None) };
        let name = part.file_name().or(part.name()).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| malformed("a part has no name"))?.to_owned();
        Ok(Some((name, Chunks::new(move || feed.drive(part.chunk())))))
    }
}

impl Feed {
    fn drive<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let (mut step, mut fed) = (pin!(step), 0);
        loop {
            if let Poll::Ready(result) = step.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return result.map_err(malformed);
            }
            if fed > MAX_HEADER_BYTES {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    "a part's headers may hold at most 1 MiB",
                ));
            }
            let to_parser =
                self.to_parser.as_ref().ok_or_else(|| malformed("it ends too early"))?;
            match self.upload.next_chunk()? {
                Some(chunk) => {
                    fed += chunk.len();
                    to_parser.send(chunk).map_err(malformed)?;
                }
                None => self.to_parser = None,
            }
        }
    }
}

fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the body is not a multipart form: {fault}"))
}
