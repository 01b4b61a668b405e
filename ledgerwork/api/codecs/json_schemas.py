"""The JSON Schema with which a client refuses an input or a receipt early. It allows all that the model might."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ledgerwork.api.codecs import records


class Lenient(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        return {} if _is_users(schema) else super().function_before_schema(schema)

    def function_wrap_schema(self, schema: Any) -> JsonSchemaValue:
        return {} if _is_users(schema) else super().function_wrap_schema(schema)

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {} if _is_users(schema) else super().function_plain_schema(schema)

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().str_schema(schema)
        if schema.get("strip_whitespace") or self._config.str_strip_whitespace:
            found.pop("maxLength", None)
        return found

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """A field that may come under one of several keys is required under none."""
        found, record = super().model_schema(schema), records.describe(schema["cls"])
        for name, field in record.fields.items():
            paths = {*field.taken_from, *([(name,)] if record.takes_names else [])}
            if len(paths) > 1 or len(field.taken_from[0]) > 1:
                keys = {name, *(path[0] for path in paths)}
                found["required"] = [key for key in found.get("required", ()) if key not in keys]
                found["additionalProperties"] = True
        return found


def _is_users(schema: Any) -> bool:
    module = getattr(schema["function"]["function"], "__module__", None) or ""
    return not module.startswith("pydantic.")
