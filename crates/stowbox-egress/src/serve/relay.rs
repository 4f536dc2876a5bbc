//! Relays a response from a host that has a secret, masking echoes and counting tokens.
//!
//! Masking may change a body's length, which is announced before the body. So a short body that
//! arrives promptly is checked whole, and without an echo passes byte for byte. Any other is sent
//! in chunks as it arrives, and compressed anew if it came compressed.

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, Response};
use tokio::time::{Instant, timeout, timeout_at};

use super::body::{self, BodySender, ProxyBody};
use super::coding::{Coder, Coding};
use super::headers::list;
use crate::Masker;
use crate::meter::MeteredRequest;

/// How long a model may send nothing before its request is abandoned.
pub(super) const MODEL_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_WHOLE_BYTES: usize = 1 << 20;
const MAX_WHOLE_WAIT: Duration = Duration::from_millis(250);

pub(super) async fn relay(
    response: Response<Incoming>,
    is_head: bool,
    masker: Masker,
    metered: Option<MeteredRequest>,
) -> io::Result<Response<ProxyBody>> {
    let (mut head, source) = response.into_parts();
    let coding = Coding::of(&head.headers);
    mask_headers(&mut head.headers, &masker);
    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(masked) =
            ReasonPhrase::try_from(masker.mask_bytes(reason.as_bytes()).into_owned())
    {
        head.extensions.insert(masked);
    }
    if is_head || source.is_end_stream() {
        return Ok(Response::from_parts(head, body::streamed(source)));
    }

    let coding = coding?;
    let is_event_stream =
        list(&head.headers, CONTENT_TYPE).iter().any(|it| it.contains("event-stream"));
    let may_be_short = match source.size_hint().exact() {
        Some(length) => length <= MAX_WHOLE_BYTES as u64,
        None => coding != Coding::Identity,
    };
    let mut pump = ResponseFilter::new(source, coding, masker, metered);
    let mut start = Vec::new();
    if may_be_short
        && !is_event_stream
        && let Some(whole) = pump.read_whole(&mut start).await?
    {
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, whole.len().into());
        return Ok(Response::from_parts(head, body::whole(whole)));
    }

    head.headers.remove(CONTENT_LENGTH);
    let (client, body) = body::channel();
    tokio::spawn(async move {
        if let Err(error) = pump.stream(start.into(), &client).await {
            let _ = client.send(Err(error)).await;
        }
    });
    Ok(Response::from_parts(head, body))
}

fn mask_headers(headers: &mut HeaderMap, masker: &Masker) {
    for value in headers.values_mut() {
        if let Cow::Owned(masked) = masker.mask_bytes(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// Reads a body, and passes it through the decoder, the meter, the masker and the encoder.
struct ResponseFilter {
    source: Incoming,
    /// Bytes that have been received, but not yet filtered.
    pending: Bytes,
    trailers: Option<HeaderMap>,
    coding: Coding,
    decoder: Option<Box<dyn Coder>>,
    encoder: Option<Box<dyn Coder>>,
    masker: Masker,
    metered: Option<MeteredRequest>,
}

impl ResponseFilter {
    fn new(
        source: Incoming,
        coding: Coding,
        masker: Masker,
        metered: Option<MeteredRequest>,
    ) -> Self {
        let (decoder, encoder) = (coding.decoder(), coding.encoder());
        Self {
            source,
            pending: Bytes::new(),
            trailers: None,
            coding,
            decoder,
            encoder,
            masker,
            metered,
        }
    }

    /// Returns the whole body, if it is short and arrives promptly. If not, `output` has its start.
    async fn read_whole(&mut self, output: &mut Vec<u8>) -> io::Result<Option<Vec<u8>>> {
        let deadline = Instant::now() + MAX_WHOLE_WAIT;
        let mut original = Vec::new();
        while original.len().max(output.len()) <= MAX_WHOLE_BYTES {
            let Ok(piece) = timeout_at(deadline, self.next_piece()).await else { break };
            let Some(piece) = piece? else {
                output.extend(self.end()?);
                let whole =
                    if self.masker.has_masked() { std::mem::take(output) } else { original };
                return Ok(Some(whole));
            };
            original.extend_from_slice(&piece);
            output.extend_from_slice(&self.filter(piece)?);
        }
        Ok(None)
    }

    async fn stream(mut self, mut output: Bytes, client: &BodySender) -> io::Result<()> {
        let send = async |data: Bytes| {
            if !data.is_empty() {
                // A client that has gone is noticed below.
                let _ = client.send(Ok(Frame::data(data))).await;
            }
        };
        loop {
            send(output).await;
            let piece = if self.metered.is_some() {
                // Usage comes last, so a model's response is read to its end even if the client has
                // gone.
                timeout(MODEL_IDLE_TIMEOUT, self.next_piece()).await??
            } else {
                tokio::select! {
                    biased;
                    () = client.closed() => return Ok(()),
                    piece = self.next_piece() => piece?,
                }
            };
            let Some(piece) = piece else { break };
            output = self.filter(piece)?;
        }
        send(self.end()?.into()).await;
        if let Some(mut trailers) = self.trailers {
            mask_headers(&mut trailers, &self.masker);
            let _ = client.send(Ok(Frame::trailers(trailers))).await;
        }
        Ok(())
    }

    /// Returns the next piece of the source. Nothing is lost if this is cancelled.
    async fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        while self.pending.is_empty() {
            let Some(frame) = self.source.frame().await else { return Ok(None) };
            match frame.map_err(io::Error::other)?.into_data() {
                Ok(data) => self.pending = data,
                Err(frame) => self.trailers = frame.into_trailers().ok(),
            }
        }
        Ok(Some(self.pending.split_to(self.pending.len().min(self.coding.piece_bytes()))))
    }

    fn filter(&mut self, piece: Bytes) -> io::Result<Bytes> {
        let plain = match &mut self.decoder {
            Some(decoder) => decoder.push(&piece)?.into(),
            None => piece,
        };
        if let Some(metered) = &mut self.metered {
            metered.read(&plain);
        }
        Ok(match (self.masker.push(&plain), &mut self.encoder) {
            (masked, Some(encoder)) => encoder.push(&masked)?.into(),
            (Cow::Borrowed(unchanged), None) => plain.slice_ref(unchanged),
            (Cow::Owned(masked), None) => masked.into(),
        })
    }

    /// Returns the last of the output, and records the request's cost.
    fn end(&mut self) -> io::Result<Vec<u8>> {
        let rest = self.decoder.take().map_or(Ok(Vec::new()), |mut decoder| decoder.end())?;
        let mut output = Vec::from(self.filter(rest.into())?);
        let tail = self.masker.finish();
        match &mut self.encoder {
            Some(encoder) => output.extend([encoder.push(&tail)?, encoder.end()?].concat()),
            None => output.extend(tail),
        }
        if let Some(metered) = self.metered.take() {
            metered.complete();
        }
        Ok(output)
    }
}
