import functools
import json

from jsonschema import Draft202012Validator

from sparkctl.starter.schemas import schema_text


@functools.cache
def validator(kind):
    return Draft202012Validator(json.loads(schema_text(kind)))


def complaints(kind, data):
    """What an editor would underline. To it, a tagged value such as `!vault` is text."""
    plain = json.loads(json.dumps(data, default=str))
    return [f"{error.json_path}: {error.message}" for error in validator(kind).iter_errors(plain)]
