"""Checks a GraphQL exchange against a schema. An answer may have null for any field."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import graphql

# GitHub lets `gh` ask an issue or a pull request for its `state`, though the two types differ.
RULES = [it for it in graphql.specified_rules if it is not graphql.OverlappingFieldsCanBeMergedRule]


class GraphqlApi:
    def __init__(self, file: Path) -> None:
        self.schema = graphql.build_schema(file.read_text(), assume_valid=True, no_location=True)
        for kind in self.schema.type_map.values():
            if graphql.is_object_type(kind) and not kind.name.startswith("__"):
                for field in kind.fields.values():
                    field.type = graphql.get_nullable_type(field.type)

    def check(self, request: dict[str, Any], answer: dict[str, Any]) -> list[str]:
        try:
            document = graphql.parse(request["query"])
        except graphql.GraphQLError as error:
            return [error.message]
        errors = graphql.validate(self.schema, document, RULES)
        # Running the query over its own answer checks the variables, and the type of each value.
        errors = errors or graphql.execute_sync(
            self.schema,
            document,
            root_value=answer.get("data") or {},
            variable_values=request.get("variables"),
            field_resolver=lambda value, info, **_: value.get(info.path.key),
            type_resolver=self.type_of,
        ).errors
        return [error.message for error in errors or []]

    def type_of(self, value: dict[str, Any], _info: Any, abstract: Any) -> Any:
        """Takes the type that the value names, or else the one that has most of its fields."""
        kinds = self.schema.get_possible_types(abstract)
        best = max(kinds, key=lambda kind: len(value.keys() & kind.fields.keys()))
        return value.get("__typename") or best.name
