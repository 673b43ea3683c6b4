"""The JSON Schema that answers must fit. Each of its fields becomes a column."""

import re
from typing import Any

import jsonschema_rs
import msgspec

from modelgate.dialects.translate.schemas import fits_openai_strict_mode
from modelgate.dialects.types import BadRequest
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import Added

# Where a provider does not enforce the schema, models like to put their JSON in a code block.
CODE_BLOCK = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
INT64 = range(-(2**63), 2**63)


class Misfit(Exception):
    pass


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        try:
            # Offline: a reference must never make this process fetch a URL or read a file.
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
            is_strict = fits_openai_strict_mode(schema)
        except (ValueError, jsonschema_rs.ReferencingError, BadRequest) as error:
            reason = str(error).partition("\n")[0][:300]
            raise BadTable(f"The schema is not a valid JSON Schema: {reason}", "schema") from None
        if schema.get("type") != "object" or not schema.get("properties"):
            raise BadTable('The schema needs "type": "object" and "properties", which become the columns.', "schema")
        self.response_format = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema, "strict": is_strict},
        }
        self.fields = [Added(name, _kind(field)) for name, field in schema["properties"].items()]

    def values(self, answer: str) -> list[Any]:
        """One for each field."""
        block = CODE_BLOCK.fullmatch(answer.strip())
        try:
            found = msgspec.json.decode(block[1] if block else answer)
            self._validator.validate(found)
            return [_typed(found.get(field.name), field) for field in self.fields]
        except jsonschema_rs.ValidationError as error:
            place = "".join(f"{part}: " for part in error.instance_path)
            raise Misfit(f"The answer does not fit the schema: {place}{error.message[:300]}") from None
        except (ValueError, RecursionError, OverflowError) as error:
            raise Misfit(f"The answer is not usable JSON: {error}") from None


def _kind(field: Any) -> Any:
    """A field that may be null has the type of its other values."""
    options = field.get("anyOf", [field]) if isinstance(field, dict) else []
    types = [option.get("type") if isinstance(option, dict) else None for option in options]
    kinds = {kind for named in types for kind in (named if isinstance(named, list) else [named])} - {"null"}
    return kinds.pop() if len(kinds) == 1 and kinds <= {"string", "integer", "number", "boolean"} else "any"


def _typed(value: Any, field: Added) -> Any:
    if value is None or field.kind not in ("integer", "number"):
        return value
    if field.kind == "integer" and int(value) not in INT64:
        raise OverflowError(f"{field.name} needs more than 64 bits")
    return int(value) if field.kind == "integer" else float(value)
