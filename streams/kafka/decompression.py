"""Limit the decompressed size of a record batch.

aiokafka decompresses a batch in one call, and 1 MB of zstd can expand to 30 GB. Its compiled batch class resolves the
decoders from module globals and has no per-client option, so the globals are patched only while a `FetchConsumer`
parses a fetch, and only for the calling thread.
"""

import gzip
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from types import ModuleType

import cramjam
from aiokafka import codec
from aiokafka.record._crecords import default_records

MAX_DECOMPRESSED_BYTES = 8 << 20
"""The maximum decompressed size of one record batch."""

_Decoder = Callable[[bytes], bytes]


class BatchTooLargeError(Exception):
    """A record batch decompresses to more than `MAX_DECOMPRESSED_BYTES`."""


class BoundedDecompressor:
    """Decoders for Kafka's four codecs that raise `BatchTooLargeError` at `MAX_DECOMPRESSED_BYTES`."""

    def __init__(self) -> None:
        self.decompressed_bytes = 0
        """The total size of the batches decompressed in the current `limit_decompression` block."""
        self.decoders: dict[str, _Decoder] = {
            "gzip_decode": self._decompress_gzip,
            "snappy_decode": self._decompress_snappy,
            "lz4_decode": partial(self._decompress_into_buffer, vars(cramjam)["lz4"]),
            "zstd_decode": partial(self._decompress_into_buffer, vars(cramjam)["zstd"]),
        }
        """The decoders, by the name of the aiokafka global that each replaces."""
        self._buffer = bytearray()

    def _decompress_gzip(self, payload: bytes) -> bytes:
        return self._check_size(gzip.GzipFile(fileobj=BytesIO(payload)).read(MAX_DECOMPRESSED_BYTES + 1))

    def _decompress_snappy(self, payload: bytes) -> bytes:
        # The snappy format cannot expand by a factor of more than 22, so the size is checked after decoding.
        return self._check_size(codec.snappy_decode(payload))

    def _decompress_into_buffer(self, codec_module: ModuleType, payload: bytes) -> bytes:
        if not self._buffer:
            self._buffer = bytearray(MAX_DECOMPRESSED_BYTES)
        try:
            decompressed_size = codec_module.decompress_into(payload, self._buffer)
        except cramjam.DecompressionError as error:  # pyright: ignore[reportAttributeAccessIssue]
            # The broker has validated the payload, so the error means that the buffer is full.
            raise BatchTooLargeError from error
        return self._check_size(bytes(memoryview(self._buffer)[:decompressed_size]))

    def _check_size(self, decompressed_batch: bytes) -> bytes:
        if len(decompressed_batch) > MAX_DECOMPRESSED_BYTES:
            raise BatchTooLargeError
        self.decompressed_bytes += len(decompressed_batch)
        return decompressed_batch


_decompressor = BoundedDecompressor()
_decompressor_lock = threading.Lock()


@contextmanager
def limit_decompression() -> Iterator[BoundedDecompressor]:
    """Make aiokafka use the bounded decoders in the calling thread. Other threads keep aiokafka's own decoders.

    The block must not `await`, or the host application's coroutines in this thread would use the bounded decoders too.
    """
    module_globals = default_records.__dict__
    with _decompressor_lock:
        original_decoders = {decoder_name: module_globals[decoder_name] for decoder_name in _decompressor.decoders}
        _decompressor.decompressed_bytes = 0
        try:
            for decoder_name, decoder in _decompressor.decoders.items():
                module_globals[decoder_name] = partial(
                    _decode_batch, threading.get_ident(), decoder, original_decoders[decoder_name]
                )
            yield _decompressor
        finally:
            module_globals.update(original_decoders)


def _decode_batch(owner_thread_id: int, bounded_decoder: _Decoder, original_decoder: _Decoder, payload: bytes) -> bytes:
    decoder = bounded_decoder if threading.get_ident() == owner_thread_id else original_decoder
    return decoder(payload)
