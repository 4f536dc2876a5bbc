"""A GitHub App and its installation tokens, after GitHub's documentation."""

from __future__ import annotations

import base64
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .state import HttpError, Json, Response, id_of

APP_ID = 4242
INSTALLATION_ID = 77
SLUG = "shop-agent"
LEVELS = ["read", "write"]


def granted_at_first() -> dict[str, str]:
    writes = ["administration", "contents", "issues", "pull_requests", "workflows"]
    return {"metadata": "read"} | dict.fromkeys(writes, "write")


def decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


@dataclass
class App:
    key: str = ""  # The path of its private key.
    installed_on: list[str] = field(default_factory=list)
    granted: dict[str, str] = field(default_factory=granted_at_first)
    lifetime: int = 3600
    issued: list[Json] = field(default_factory=list)
    expired: int = 0  # How many of the first tokens have expired.

    def authenticate(self, jwt: str) -> None:
        signed, _, signature = jwt.rpartition(".")
        if not self.key or signed.count(".") != 1 or not self.has_signed(signed, signature):
            raise HttpError(401, "A JSON web token could not be decoded")
        header, claims = (json.loads(decode(part)) for part in signed.split("."))
        now = time.time()
        if header["alg"] != "RS256" or not claims["iat"] <= now < claims["exp"] <= now + 600:
            raise HttpError(401, "'Expiration time' claim ('exp') is not valid")
        if claims["iss"] != APP_ID:
            raise HttpError(404, "Integration not found")

    def has_signed(self, signed: str, signature: str) -> bool:
        with tempfile.NamedTemporaryFile() as file:
            file.write(decode(signature))
            file.flush()
            verify = ["openssl", "dgst", "-sha256", "-prverify", self.key, "-signature", file.name]
            result = subprocess.run(verify, input=signed.encode(), capture_output=True, check=False)
        return result.returncode == 0

    def installation(self, repo: str) -> Response:
        if repo not in self.installed_on:
            raise HttpError(404, "Not Found")
        return Response({"id": INSTALLATION_ID, "app_slug": SLUG, "permissions": self.granted})

    def issue(self, body: Json) -> Response:
        by_name = {repo.partition("/")[2]: repo for repo in self.installed_on}
        by_id = {id_of(repo): repo for repo in self.installed_on}
        repos = [by_name.get(name) for name in body.get("repositories", [])]
        repos += [by_id.get(number) for number in body.get("repository_ids", [])]
        if None in repos:
            raise HttpError(422, "There is at least one repository that does not exist")
        permissions = body.get("permissions") or self.granted
        if not all(has(self.granted, name, level) for name, level in permissions.items()):
            raise HttpError(422, "The permissions requested are not granted to this installation.")
        token = f"ghs_made-up-installation-token-{len(self.issued) + 1:04}"
        repos = repos or list(self.installed_on)
        self.issued.append({"token": token, "repos": repos, "permissions": permissions})
        end = datetime.fromtimestamp(time.time() + self.lifetime, UTC)
        return Response({"token": token, "expires_at": end.strftime("%Y-%m-%dT%H:%M:%SZ")}, 201)

    def grant_of(self, token: str) -> Json | None:
        return next((it for it in self.issued[self.expired :] if it["token"] == token), None)


def has(permissions: dict[str, str], name: str, level: str) -> bool:
    return permissions.get(name) in LEVELS[LEVELS.index(level) :]
