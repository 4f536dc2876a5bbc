//! The sandbox's LFS server: the batch API and basic transfers.
//!
//! An upload is stored on the host. It is forwarded only with a valid push whose commits point to
//! it.

use std::io::{self, Read};
use std::net::TcpStream;

use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{malformed, respond};
use super::in_flight::InFlight;
use crate::lfs::{MAX_CONTENT, Pointer};
use crate::{Policy, Result, RunRepo};

const MAX_BATCH: u64 = 1 << 20;

#[derive(Deserialize)]
struct Batch {
    operation: Operation,
    objects: Vec<Pointer>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

pub(super) struct Lfs<'a> {
    pub(super) repo: &'a RunRepo,
    pub(super) policy: &'a Policy,
    pub(super) in_flight: &'a InFlight,
    pub(super) stream: &'a TcpStream,
    /// The repository's name in the gateway's addresses.
    pub(super) name: &'a str,
    /// Why nothing may be uploaded.
    pub(super) read_only: Option<&'a str>,
}

impl Lfs<'_> {
    /// Answers a request for `path`, which follows `info/lfs/`.
    pub(super) fn serve(&self, method: &str, path: &str, body: impl Read) -> io::Result<()> {
        let object = || {
            let (oid, size) = path.strip_prefix("objects/")?.split_once('/')?;
            Some(Pointer { oid: oid.to_owned().try_into().ok()?, size: size.parse().ok()? })
        };
        match (method, object()) {
            ("POST", _) if path == "objects/batch" => self.batch(
                &serde_json::from_reader(io::BufReader::new(body.take(MAX_BATCH)))
                    .map_err(malformed)?,
            ),
            ("GET", Some(pointer)) => match self.repo.content(&pointer) {
                Some(content) => {
                    respond(self.stream, "200 OK", "application/octet-stream", content)
                }
                None => self.refuse("404 Not Found", "there is no such object"),
            },
            ("PUT", Some(pointer)) => match self.receive(&pointer, body) {
                Ok(None) => self.answer("200 OK", &json!({})),
                Ok(Some(why)) => self.refuse("422 Unprocessable Content", why),
                Err(error) => self.refuse("507 Insufficient Storage", &error.explain()),
            },
            _ => self.refuse("404 Not Found", "the gateway serves LFS transfers, but no locks"),
        }
    }

    fn batch(&self, batch: &Batch) -> io::Result<()> {
        let root = format!("http://{}/{}/info/lfs/objects", self.stream.local_addr()?, self.name);
        let is_upload = batch.operation == Operation::Upload;
        let quota_left = if is_upload {
            self.repo.new_content().quota_left().map_err(io::Error::other)?
        } else {
            0
        };
        let failure = if is_upload { None } else { self.repo.download(&batch.objects).err() };
        let missing = failure.map_or("the remote lacks this object".to_owned(), |e| e.explain());
        let describe = |pointer: &Pointer| {
            let href = json!({"href": format!("{root}/{}/{}", pointer.oid.as_str(), pointer.size)});
            let mut object =
                json!({"oid": pointer.oid, "size": pointer.size, "authenticated": true});
            let error = |code: u16, why| json!({"code": code, "message": self.show(why)});
            match (is_upload, self.refusal_reason(pointer, quota_left)) {
                (true, _) if self.repo.new_content().has(pointer) => {}
                (true, None) => object["actions"] = json!({"upload": href}),
                (true, Some(why)) => object["error"] = error(422, why),
                (false, _) if self.repo.content(pointer).is_some() => {
                    object["actions"] = json!({"download": href});
                }
                (false, _) => object["error"] = error(404, &missing),
            }
            object
        };
        let objects: Vec<_> = batch.objects.iter().map(describe).collect();
        self.answer("200 OK", &json!({"transfer": "basic", "objects": objects}))
    }

    fn refusal_reason(&self, pointer: &Pointer, quota_left: u64) -> Option<&str> {
        let too_large = pointer.size > MAX_CONTENT.min(quota_left);
        self.read_only.or(too_large.then_some("an LFS file may have 2 GiB, and a run's 10 GiB"))
    }

    fn receive(&self, pointer: &Pointer, content: impl Read) -> Result<Option<&str>> {
        let store = self.repo.new_content();
        let reserved = self.in_flight.reserve(pointer.size.min(MAX_CONTENT));
        if let Some(why) =
            self.refusal_reason(pointer, store.quota_left()?.saturating_sub(reserved.ahead))
        {
            return Ok(Some(why));
        }
        Ok((!store.receive(pointer, content)?).then_some("the content does not match its id"))
    }

    fn show(&self, text: &str) -> String {
        format!("stowbox: {}", self.policy.show(text.as_bytes()))
    }

    fn refuse(&self, status: &str, why: &str) -> io::Result<()> {
        self.answer(status, &json!({"message": self.show(why)}))
    }

    fn answer(&self, status: &str, body: &Value) -> io::Result<()> {
        respond(self.stream, status, "application/vnd.git-lfs+json", body.to_string().as_bytes())
    }
}
