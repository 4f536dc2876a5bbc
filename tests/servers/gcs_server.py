#!/usr/bin/env python3
"""A fake of Google Cloud Storage's XML API, with one bucket kept in memory.

It serves objects (GET, HEAD, PUT, copy, DELETE) with generations, ranges and
preconditions, listings, and multipart uploads. It prints `listening PORT` when ready.

`POST /_fail?status=503[&count=N][&after=M]` makes it answer that status: for the next N
requests (without `count`, until told otherwise), once M more have been served.
`POST /_fail?status=0` ends that.
"""

from __future__ import annotations

import argparse
import hashlib
import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from email.message import Message
from email.utils import formatdate, parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

MIN_PART_SIZE = 5 * 1024 * 1024


@dataclass(frozen=True)
class Object:
    data: bytes
    etag: str
    generation: int

    @property
    def modified(self) -> int:
        return self.generation // 1_000_000

    def headers(self) -> dict[str, str]:
        return {
            "ETag": self.etag,
            "Last-Modified": formatdate(self.modified, usegmt=True),
            "x-goog-generation": str(self.generation),
        }


@dataclass(frozen=True)
class Request:
    method: str
    key: str
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class HttpError(Exception):
    """Ends a request with an error document."""

    def __init__(self, status: int, code: str) -> None:
        self.response = Response(status, tag("Error", leaves(Code=code)).encode())


def tag(name: str, inner: str) -> str:
    return f"<{name}>{inner}</{name}>"


def leaves(**values: object) -> str:
    return "".join(tag(name, escape(str(value))) for name, value in values.items())


def etag_of(data: bytes) -> str:
    return f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"'


def check_conditions(headers: Message, found: Object | None) -> None:
    generation = headers["x-goog-if-generation-match"]
    if generation and int(generation) != (found.generation if found else 0):
        raise HttpError(412, "PreconditionFailed")
    if found is None:
        return
    if headers["If-Match"] not in (None, "*", found.etag):
        raise HttpError(412, "PreconditionFailed")
    since = headers["If-Unmodified-Since"]
    if since and found.modified > parsedate_to_datetime(since).timestamp():
        raise HttpError(412, "PreconditionFailed")


def is_unchanged(headers: Message, found: Object) -> bool:
    if headers["If-None-Match"]:
        return headers["If-None-Match"] in ("*", found.etag)
    since = headers["If-Modified-Since"]
    return bool(since and found.modified <= parsedate_to_datetime(since).timestamp())


def byte_range(header: str, size: int) -> tuple[int, int]:
    first, _, last = header.removeprefix("bytes=").partition("-")
    if first:
        start, end = int(first), min(int(last) + 1, size) if last else size
    else:
        start, end = max(size - int(last), 0), size
    if start >= end:
        raise HttpError(416, "InvalidRange")
    return start, end


class Bucket:
    def __init__(self, name: str, page_size: int) -> None:
        self.name = name
        self.page_size = page_size
        self.objects: dict[str, Object] = {}
        self.uploads: dict[str, dict[int, bytes]] = {}
        self.generation = 0

    def serve(self, request: Request) -> Response:
        if "uploads" in request.query or "uploadId" in request.query:
            return self.multipart(request)
        if request.method in ("GET", "HEAD"):
            return self.get(request) if request.key else self.listing(request.query)
        if request.method == "PUT" and request.key:
            return self.put(request)
        if request.method == "DELETE":
            check_conditions(request.headers, self.find(request.key))
            del self.objects[request.key]
            return Response(204)
        raise HttpError(405, "MethodNotAllowed")

    def find(self, key: str) -> Object:
        if key not in self.objects:
            raise HttpError(404, "NoSuchKey")
        return self.objects[key]

    def store(self, key: str, data: bytes) -> Object:
        self.generation = max(self.generation + 1, time.time_ns() // 1000)
        self.objects[key] = Object(data, etag_of(data), self.generation)
        return self.objects[key]

    def put(self, request: Request) -> Response:
        check_conditions(request.headers, self.objects.get(request.key))
        data = request.body
        if source := request.headers["x-goog-copy-source"]:
            data = self.find(unquote(source).lstrip("/").partition("/")[2]).data
        return Response(headers=self.store(request.key, data).headers())

    def get(self, request: Request) -> Response:
        found = self.find(request.key)
        if int(request.query.get("generation", found.generation)) != found.generation:
            raise HttpError(404, "NoSuchKey")
        check_conditions(request.headers, found)
        if is_unchanged(request.headers, found):
            return Response(304, headers=found.headers())
        if not request.headers["Range"]:
            return Response(200, found.data, found.headers())
        start, end = byte_range(request.headers["Range"], len(found.data))
        served = {"Content-Range": f"bytes {start}-{end - 1}/{len(found.data)}"}
        return Response(206, found.data[start:end], found.headers() | served)

    def listing(self, query: dict[str, str]) -> Response:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        entries: dict[str, str] = {}
        for key, found in self.objects.items():
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            rest = key.removeprefix(prefix)
            if delimiter and delimiter in rest:
                folder = prefix + rest.partition(delimiter)[0] + delimiter
                entries[folder] = tag("CommonPrefixes", leaves(Prefix=folder))
            else:
                when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(found.modified))
                fields = leaves(Key=key, Generation=found.generation, ETag=found.etag)
                fields += leaves(LastModified=when, Size=len(found.data))
                entries[key] = tag("Contents", fields)
        token = bytes.fromhex(query.get("continuation-token", "")).decode()
        names = sorted(name for name in entries if name > token)
        page = names[: min(int(query.get("max-keys", 1000)), self.page_size)]
        is_truncated = len(page) < len(names)
        body = leaves(Name=self.name, IsTruncated=str(is_truncated).lower())
        if is_truncated and page:
            body += leaves(NextContinuationToken=page[-1].encode().hex())
        items = [entries[name] for name in page]
        body += "".join(sorted(items, key=lambda item: item.startswith("<Common")))
        return Response(body=tag("ListBucketResult", body).encode())

    def multipart(self, request: Request) -> Response:
        if request.headers["x-goog-if-generation-match"]:
            raise HttpError(400, "NotImplemented")
        if "uploads" in request.query:
            upload = uuid.uuid4().hex
            self.uploads[upload] = {}
            fields = leaves(Bucket=self.name, Key=request.key, UploadId=upload)
            return Response(body=tag("InitiateMultipartUploadResult", fields).encode())
        upload = request.query["uploadId"]
        if upload not in self.uploads:
            raise HttpError(404, "NoSuchUpload")
        parts = self.uploads[upload]
        if request.method == "PUT":
            parts[int(request.query["partNumber"])] = request.body
            return Response(headers={"ETag": etag_of(request.body)})
        if request.method == "DELETE":
            del self.uploads[upload]
            return Response(204)
        numbers = [int(n) for n in re.findall(rb"<PartNumber>(\d+)<", request.body)]
        if any(number not in parts for number in numbers):
            raise HttpError(400, "InvalidPart")
        if any(len(parts[number]) < MIN_PART_SIZE for number in numbers[:-1]):
            raise HttpError(400, "EntityTooSmall")
        made = self.store(request.key, b"".join(parts[number] for number in numbers))
        del self.uploads[upload]
        fields = leaves(Bucket=self.name, Key=request.key, ETag=made.etag)
        result = tag("CompleteMultipartUploadResult", fields)
        return Response(200, result.encode(), made.headers())


@dataclass
class Outage:
    status: int = 0
    count: float = 0
    after: int = 0

    def apply(self) -> None:
        if self.after > 0:
            self.after -= 1
        elif self.status and self.count > 0:
            self.count -= 1
            raise HttpError(self.status, "ServiceUnavailable")


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, bucket: Bucket, token: str | None) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.bucket = bucket
        self.token = token
        self.outage = Outage()
        self.lock = threading.Lock()

    def answer(self, method: str, url: str, headers: Message, body: bytes) -> Response:
        path, _, text = url.partition("?")
        query = dict(parse_qsl(text, keep_blank_values=True))
        if path == "/_fail":
            count, after = float(query.get("count", "inf")), int(query.get("after", 0))
            self.outage = Outage(int(query.get("status", 503)), count, after)
            return Response()
        self.outage.apply()
        if self.token and headers["Authorization"] != f"Bearer {self.token}":
            raise HttpError(401, "AuthenticationRequired")
        bucket, _, key = path.removeprefix("/").partition("/")
        if unquote(bucket) != self.bucket.name:
            raise HttpError(404, "NoSuchBucket")
        return self.bucket.serve(Request(method, unquote(key), query, headers, body))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def serve(self) -> None:
        size = int(self.headers["Content-Length"] or 0)
        body = self.rfile.read(size)
        if len(body) < size:
            self.close_connection = True
            return
        try:
            with self.server.lock:
                reply = self.server.answer(self.command, self.path, self.headers, body)
        except HttpError as failed:
            reply = failed.response
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--bucket", default="stowbox")
    parser.add_argument("--token", help="the only bearer token to accept")
    parser.add_argument("--page-size", type=int, default=1000, help="of a listing")
    args = parser.parse_args()
    server = Server(args.port, Bucket(args.bucket, args.page_size), args.token)
    print(f"listening {server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
