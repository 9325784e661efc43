"""The JSON Schema, Avro and AsyncAPI documents that are generated from the record types."""

import json

import jsonschema
import pytest

from tests.helpers.factories import create_meter_processor, make_batch, make_kettle_readings, make_record, make_records
from tests.helpers.paths import REPOSITORY_ROOT
from wattsift.schemas.documents import generate_documents
from wattsift.schemas.topics import Topic


def test_the_published_schemas_are_up_to_date():
    published_documents = {path.name: path.read_bytes() for path in (REPOSITORY_ROOT / "docs/schemas").iterdir()}
    assert published_documents == generate_documents()


def test_the_meter_processors_records_match_the_published_schemas():
    single_records = make_records(make_kettle_readings(until_s=4000))
    packed_record = make_record("m", 0, [1.5, None], interval_s=6)
    output = create_meter_processor().process(make_batch([*single_records, packed_record]))
    assert len(output.records) == 4

    documents = generate_documents()
    records_by_topic = {Topic.AGGREGATE_POWER: [single_records[-1], packed_record], **output.records}
    for topic, records in records_by_topic.items():
        schema = json.loads(documents[f"{topic}.schema.json"])
        for _, value in records:
            jsonschema.validate(json.loads(value), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"meter_id": "m"}, schema)
