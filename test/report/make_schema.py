"""Writes backends/report/schema.json from the descriptor's classes and their docstrings."""

import json
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from xdsl_ptx.backends.report import descriptor


class Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])


def schema():
    # A dataclass takes its configuration from the type around it.
    config = ConfigDict(use_attribute_docstrings=True)
    adapter = TypeAdapter(list[descriptor.Report], config=config)
    types = adapter.json_schema(schema_generator=Generator)["$defs"]
    return {"$schema": Generator.schema_dialect, **types.pop("Report"), "$defs": types}


if __name__ == "__main__":
    target = Path(descriptor.__file__).with_name("schema.json")
    target.write_text(json.dumps(schema(), indent=1) + "\n")
