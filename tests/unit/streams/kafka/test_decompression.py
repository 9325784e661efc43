from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.record._crecords import default_records
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from wattsift.streams.kafka.decompression import MAX_DECOMPRESSED_BYTES, BatchTooLargeError, limit_decompression

CODEC_IDS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def build_oversized_batch(codec_id):
    builder = DefaultRecordBatchBuilder(2, codec_id, False, -1, -1, -1, 2 * MAX_DECOMPRESSED_BYTES)
    builder.append(0, 0, b"k", bytes(MAX_DECOMPRESSED_BYTES), [])
    return bytes(builder.build())


def get_value_sizes(encoded_batch):
    return [len(record.value) for record in DefaultRecordBatch(encoded_batch)]


@pytest.mark.parametrize("codec_id", CODEC_IDS.values(), ids=CODEC_IDS)
def test_the_limit_applies_only_inside_the_block_and_in_its_thread(codec_id):
    encoded_batch = build_oversized_batch(codec_id)
    globals_before = dict(vars(default_records))
    with pytest.raises(BatchTooLargeError), ThreadPoolExecutor() as executor, limit_decompression():
        sizes_in_other_thread = executor.submit(get_value_sizes, encoded_batch)
        sizes_in_other_thread.exception()  # Blocks until the future is done, and does not raise.
        get_value_sizes(encoded_batch)
    assert sizes_in_other_thread.result() == [MAX_DECOMPRESSED_BYTES]
    assert get_value_sizes(encoded_batch) == [MAX_DECOMPRESSED_BYTES]
    assert vars(default_records) == globals_before
