"""Just enough of GraphQL to answer `gh`: no schema, and null for any field that the data lacks."""

from __future__ import annotations

import json
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from .state import Json

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\.\.\.|[$-]?\w+|[^\s,]')


@dataclass
class Selection:
    """A field; or with `alias` "...", a spread of the fragment, or for the type, `name`."""

    alias: str
    name: str
    arguments: Json = field(default_factory=dict)
    children: list[Selection] | None = None


class Document:
    def __init__(self, text: str, variables: Json) -> None:
        self.tokens = deque(TOKEN.findall(text))
        self.variables = variables
        self.fragments: dict[str, Selection] = {}
        while self.tokens:
            head = []
            while self.tokens[0] != "{":
                head.append(self.tokens.popleft())
            if head[:1] == ["fragment"]:
                self.fragments[head[1]] = Selection("...", head[3], children=self.selections())
            else:
                self.operation = self.selections()

    def take(self, token: str) -> bool:
        return self.tokens[0] == token and bool(self.tokens.popleft())

    def selections(self) -> list[Selection]:
        self.take("{")
        found = []
        while not self.take("}"):
            alias = name = self.tokens.popleft()
            if alias == "...":
                self.take("on")
            if alias == "..." or self.take(":"):
                name = self.tokens.popleft()
            arguments = self.pairs(")") if self.take("(") else {}
            children = self.selections() if self.tokens[0] == "{" else None
            found.append(Selection(alias, name, arguments, children))
        return found

    def pairs(self, end: str) -> Json:
        found = {}
        while not self.take(end):
            name = self.tokens.popleft()
            self.take(":")
            found[name] = self.value()
        return found

    def value(self) -> Any:
        token = self.tokens.popleft()
        if token == "{":
            return self.pairs("}")
        if token == "[":
            items = []
            while not self.take("]"):
                items.append(self.value())
            return items
        if token.startswith("$"):
            return self.variables.get(token[1:])
        return token if token.isupper() and token.isidentifier() else json.loads(token)

    def resolve(self, data: Any, selections: list[Selection] | None) -> Any:
        """Picks the selected fields of `data`. A callable one is given the field's arguments."""
        if data is None or selections is None:
            return data
        if isinstance(data, list):
            return [self.resolve(item, selections) for item in data]
        result: Json = {}
        for selection in selections:
            if selection.alias == "...":
                spread = selection if selection.children else self.fragments[selection.name]
                if spread.name == data.get("__typename", spread.name):
                    result |= self.resolve(data, spread.children)
            else:
                value = data.get(selection.name)
                value = value(selection.arguments) if callable(value) else value
                result[selection.alias] = self.resolve(value, selection.children)
        return result


def execute(body: Json, root: Json) -> Any:
    document = Document(body["query"], body.get("variables") or {})
    return document.resolve(root, document.operation)
