"""The bounded parsers take large real documents, and refuse larger ones before parsing them."""

import json

import pytest

from timlcy._support import documents, limits
from timlcy._support.errors import DataError, FormatError

NAMES = {number: f"some bird {number}" for number in range(10_000)}


def test_ten_thousand_class_names_are_within_the_bounds():
    assert len(documents.parse_json(json.dumps(NAMES).encode(), "a")) == len(NAMES)
    assert documents.parse_literal(repr(NAMES), "a") == NAMES


def test_yaml_keeps_scalars_as_text_and_follows_aliases():
    assert documents.parse_yaml("a: &a [no, 010]\nb: *a", "a")["b"] == ["no", "010"]


def aliases(first):
    lines = [f"k{i}: &k{i} [{','.join([f'*k{i - 1}'] * 9)}]" for i in range(1, 12)]
    return "\n".join([f"k0: &k0 {first}", *lines])


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (documents.parse_json, "[" + "[]," * limits.JSON_VALUES + "0]"),
        (documents.parse_yaml, "- a\n" * limits.TOKENS),
        (documents.parse_yaml, aliases("[]")),
        (documents.parse_yaml, aliases("x" * 2**16)),
        (documents.parse_xml, b"<a>" + b"<b/>" * limits.XML_MARKS + b"</a>"),
    ],
    ids=["json", "yaml", "aliases", "long aliases", "xml"],
)
def test_a_document_past_its_bound_is_refused_by_name(parse, text):
    with pytest.raises(DataError, match="notes is past the limit"):
        parse(text, "notes", DataError)


@pytest.mark.parametrize("unit", ["0,", "1+", "a or ", "'' "])
def test_a_long_literal_is_refused(unit):
    with pytest.raises(FormatError, match="notes is past the limit"):
        documents.parse_literal(unit * limits.TOKENS + "0", "notes")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_refused(encoding):
    with pytest.raises(FormatError, match="entities"):
        documents.parse_xml('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'.encode(encoding), "a")


@pytest.mark.parametrize("parse", [documents.parse_json, documents.parse_yaml])
def test_deep_nesting_is_refused(parse):
    with pytest.raises(FormatError, match="no valid"):
        parse("[" * 20_000, "notes")


def test_an_endless_file_is_refused():
    with pytest.raises(FormatError, match="/dev/zero is past the limit"):
        documents.read_bytes("/dev/zero")
