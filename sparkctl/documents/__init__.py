"""The one place that reads files which people write."""

from sparkctl.documents.files import decode, find_yaml, read_bytes, read_text
from sparkctl.documents.models import Document, Environment, load, validate
from sparkctl.documents.parser import parse_yaml
from sparkctl.documents.spelling import suggestion
from sparkctl.documents.values import Items, Place, Table

__all__ = [
    "Document",
    "Environment",
    "Items",
    "Place",
    "Table",
    "decode",
    "find_yaml",
    "load",
    "parse_yaml",
    "read_bytes",
    "read_text",
    "suggestion",
    "validate",
]
