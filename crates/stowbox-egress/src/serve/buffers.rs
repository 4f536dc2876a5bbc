//! Reads request bodies whole, within a memory budget that all connections share.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::RequestError;
use super::limits::MAX_BUFFERED_BYTES;

const MAX_BUFFERED_BYTES_IN_ALL: usize = 128 << 20;

/// The memory budget that all buffered requests share. A request waits until there is room.
#[derive(Clone)]
pub(super) struct Buffers(Arc<Semaphore>);

/// A request's body, which gives its memory back when the last reference to it goes.
struct Buffered {
    content: Vec<u8>,
    _share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Buffers {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BUFFERED_BYTES_IN_ALL)))
    }

    /// Reads a body whole, and undoes its `codings`.
    pub(super) async fn read(
        &self,
        mut body: Incoming,
        codings: &[String],
    ) -> Result<Bytes, RequestError> {
        let declared = body.size_hint().exact();
        let limit = u32::try_from(declared.unwrap_or(MAX_BUFFERED_BYTES.into()))
            .ok()
            .filter(|&limit| limit <= MAX_BUFFERED_BYTES)
            .ok_or(RequestError::BodyTooLarge)?;
        let most = if codings.is_empty() { limit } else { MAX_BUFFERED_BYTES };
        let share = Arc::clone(&self.0).acquire_many_owned(most).await.ok();

        let mut content = Vec::with_capacity(declared.map_or(0, |_| limit as usize));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| RequestError::BadRequest(error.to_string()))?;
            let data = frame.into_data().unwrap_or_default();
            if content.len() + data.len() > limit as usize {
                return Err(RequestError::BodyTooLarge);
            }
            content.extend_from_slice(&data);
        }
        if !codings.is_empty() {
            content = decompress(&content, &codings.join(","))
                .map_err(|error| RequestError::UnreadableRequest(error.to_string()))?;
        }
        if content.len() > most as usize {
            return Err(RequestError::BodyTooLarge);
        }
        let share = share.and_then(|mut share| share.split(content.len()));
        Ok(Bytes::from_owner(Buffered { content, _share: share }))
    }
}

/// Decompresses up to one byte over the limit, so that the caller can detect an oversized body.
fn decompress(content: &[u8], coding: &str) -> io::Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match coding {
        "identity" => Box::new(content),
        "gzip" => Box::new(MultiGzDecoder::new(content)),
        "deflate" => Box::new(ZlibDecoder::new(content)),
        "zstd" => Box::new(zstd::Decoder::with_buffer(content)?),
        _ => return Err(io::Error::other("it is compressed with neither gzip, deflate nor zstd")),
    };
    let mut plain = Vec::new();
    decoder.take(u64::from(MAX_BUFFERED_BYTES) + 1).read_to_end(&mut plain)?;
    Ok(plain)
}
