"""Checks a REST exchange against an OpenAPI description.

A field that the description does not name is a fault, though OpenAPI allows it: a misspelt one
would be ignored by GitHub. An answer may lack fields, since the fake gives only those in use.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from openapi_schema_validator import OAS30Validator, oas30_format_checker

Json = dict[str, Any]

# An operation lists only some of the ways in which it can be refused.
ANY_REFUSAL = {
    "anyOf": [
        {"$ref": "#/components/schemas/basic-error"},
        {"$ref": "#/components/schemas/validation-error"},
    ]
}


class RestApi:
    def __init__(self, file: Path) -> None:
        self.name = file.stem
        self.description = json.loads(file.read_bytes())
        # Where two paths match, the one whose literal segments come first is meant.
        paths = sorted(self.description["paths"], key=lambda p: ["{" in s for s in p.split("/")])
        self.routes = [(re.compile(re.sub(r"{[^}]+}", "[^/]+", path)), path) for path in paths]
        self.expand_reference = cache(self.expand_reference)  # type: ignore[method-assign]

    def check(
        self, method: str, target: str, request: Any, status: int, answer: Any
    ) -> Iterator[str]:
        path, _, query = target.partition("?")
        matches = (known for pattern, known in self.routes if pattern.fullmatch(path))
        operations = (self.description["paths"][known].get(method.lower()) for known in matches)
        operation = next(filter(None, operations), None)
        if operation is None:
            yield "there is no such operation"
            return
        yield from self.check_query(operation, query)

        body = operation.get("requestBody", {})
        if request is not None and not body:
            yield "the request takes no body"
        elif request is not None or body.get("required"):
            yield from self.validate("request", request, json_schema(body), is_partial=False)

        response = operation["responses"].get(str(status))
        if response is None and status < 400:
            yield f"the status {status} is not one of {', '.join(operation['responses'])}"
        elif answer is not None:
            schema = json_schema(self.follow(response or {}))
            schema = schema or (ANY_REFUSAL if status >= 400 else {"not": {}})
            yield from self.validate("answer", answer, schema, is_partial=True)

    def check_query(self, operation: Json, query: str) -> Iterator[str]:
        parameters = map(self.follow, operation.get("parameters", []))
        schemas = {it["name"]: it["schema"] for it in parameters if it["in"] == "query"}
        for name, text in parse_qsl(query):
            if name not in schemas:
                yield f"there is no parameter {name}"
                continue
            is_typed = schemas[name].get("type") in ("integer", "boolean")
            value = json.loads(text) if is_typed and re.fullmatch(r"\d+|true|false", text) else text
            yield from self.validate(name, value, schemas[name], is_partial=False)

    def validate(self, what: str, value: Any, schema: Json, is_partial: bool) -> Iterator[str]:
        expanded = self.expand(schema, is_partial)
        validator = OAS30Validator(expanded, format_checker=oas30_format_checker)
        for error in validator.iter_errors(value):
            causes = "".join(f"; {cause.message[:200]}" for cause in error.context or [])
            yield f"{what}{error.json_path[1:]}: {error.message[:200]}{causes}"

    def follow(self, item: Json) -> Json:
        if "$ref" not in item:
            return item
        _, _, section, name = item["$ref"].split("/")
        return self.follow(self.description["components"][section][name])

    def expand_reference(self, reference: str, is_partial: bool) -> Json:
        return self.expand(self.follow({"$ref": reference}), is_partial)

    def expand(self, schema: Json, is_partial: bool) -> Json:
        """Returns `schema` without references, and with its objects closed to other fields."""
        if "$ref" in schema:
            return self.expand_reference(schema["$ref"], is_partial)
        result = dict(schema)
        if "properties" in schema:
            fields = schema["properties"].items()
            result["properties"] = {name: self.expand(it, is_partial) for name, it in fields}
            result.setdefault("additionalProperties", False)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                result[key] = self.expand(schema[key], is_partial)
        for key in schema.keys() & {"allOf", "anyOf", "oneOf"}:
            result[key] = [self.expand(part, is_partial) for part in schema[key]]
        if "allOf" in schema:
            # Each part names only some of the fields.
            result["allOf"] = [part | {"additionalProperties": True} for part in result["allOf"]]
        if is_partial:
            result.pop("required", None)
            if "oneOf" in result:
                result.pop("discriminator", None)
                result["anyOf"] = result.pop("oneOf")
        return result


def json_schema(message: Json) -> Json:
    schema: Json = message.get("content", {}).get("application/json", {}).get("schema", {})
    return schema
