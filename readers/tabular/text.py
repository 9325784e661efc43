"""Encoding detection and blockwise reading of text files, which may be compressed with gzip."""

import gzip
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, cast

from ...schemas.errors import WattsiftError

HEAD_BYTES = 1 << 18
"""The number of leading bytes of a file that are searched for the format and the header."""

_GZIP_SIGNATURE = b"\x1f\x8b"
_BYTE_ORDER_MARK = "\ufeff"
_REPLACEMENT_CHARACTER = "\ufffd"
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp1252", "cp949", "cp932", "gb18030", "big5hkscs", "cp1251", "cp1253", "cp1254")
"""The code pages that are detectable from a few names. Adding CP1250 or CP1257 misdetects some CP1252 files."""
_CELL_PATTERN = re.compile(rb'[^\0-\x1f,;"]+')
_MAX_SAMPLED_BLOCKS = 256
_MAX_SAMPLED_LINES = 1000
_MAX_LINE_LENGTH = 1 << 20
_MAX_QUOTED_LINES = 100


@contextmanager
def open_binary(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open `path`, and yield the decompressed stream and the raw file, whose position indicates the progress."""
    if path.is_fifo() or path.is_char_device():
        raise WattsiftError(f"{path} is a pipe or a device, which can be read only once. Save it to a file.")
    with path.open("rb") as raw_file:
        if raw_file.peek(len(_GZIP_SIGNATURE)).startswith(_GZIP_SIGNATURE):
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw_file)), raw_file
        else:
            yield raw_file, raw_file


class TextFile:
    """A text file that starts with `head`. `encoding` is detected if None, and overridden by a UTF-8 BOM."""

    def __init__(self, path: Path, head: bytes, encoding: str | None) -> None:
        self.path = path
        if head.startswith(BOM_UTF8):
            self.encoding = "utf-8"
        else:
            self.encoding = encoding or _detect_encoding(path, head)
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise WattsiftError(
                f"--encoding {encoding} is unknown. Name one such as utf-8, cp1252 or cp949."
            ) from error
        with self._open_text() as (file, _):
            self.head_lines = file.read(HEAD_BYTES).removeprefix(_BYTE_ORDER_MARK).split("\n")

        self.diagnostics: list[str] = []
        encoding_name = self.encoding.upper()
        if any(_REPLACEMENT_CHARACTER in line for line in self.head_lines):
            self.diagnostics.append(
                f"Some of the text is not valid {encoding_name}. If it is in another encoding, give --encoding."
            )
        elif not encoding and self.encoding not in _UNICODE_ENCODINGS:
            self.diagnostics.append(
                f"The text is not UTF-8, and was read as {encoding_name}. If a name is wrong, give --encoding."
            )

    def iter_blocks(
        self, skipped_line_count: int, block_length: int, *, has_quoting: bool
    ) -> Iterator[tuple[str, float]]:
        """Yield blocks of complete lines, of about `block_length` characters, each with the fraction of the file read.

        If `has_quoting` is set, a block does not end at a line break inside quotes.
        """
        file_size = max(self.path.stat().st_size, 1)
        with self._open_text() as (file, raw_file):
            for _ in range(skipped_line_count):
                self._read_line(file)
            while text := file.read(block_length):
                text += self._read_line(file)
                if has_quoting and '"' in text and has_unpaired_quote(text):
                    for _ in range(_MAX_QUOTED_LINES):
                        line = self._read_line(file)
                        text += line
                        if has_unpaired_quote(line):
                            break
                yield text.removeprefix(_BYTE_ORDER_MARK), raw_file.tell() / file_size

    @contextmanager
    def _open_text(self) -> Iterator[tuple[IO[str], IO[bytes]]]:
        with open_binary(self.path) as (file, raw_file):
            yield io.TextIOWrapper(file, self.encoding, errors="replace"), raw_file

    def _read_line(self, file: IO[str]) -> str:
        line = file.readline(_MAX_LINE_LENGTH)
        if len(line) == _MAX_LINE_LENGTH:
            raise WattsiftError(f"{self.path} has a line of over a million characters.")
        return line


def has_unpaired_quote(text: str) -> bool:
    return text.count('"') % 2 == 1


def _sample_non_ascii_lines(path: Path) -> list[bytes]:
    """Return up to _MAX_SAMPLED_LINES non-ASCII lines from the first _MAX_SAMPLED_BLOCKS blocks of `path`."""
    with open_binary(path) as (file, _):
        blocks = islice(iter(lambda: file.read(HEAD_BYTES) + file.readline(HEAD_BYTES), b""), _MAX_SAMPLED_BLOCKS)
        lines = (line for block in blocks if not block.isascii() for line in block.splitlines() if not line.isascii())
        return list(islice(lines, _MAX_SAMPLED_LINES))


def _detect_encoding(path: Path, head: bytes) -> str:
    sample = head
    may_be_utf16 = b"\0" in head
    if not may_be_utf16:
        lines = _sample_non_ascii_lines(path)
        # Every detector rejects UTF-8 at the first invalid byte, but such a byte should invalidate only one line.
        valid_line_count = sum(line.decode(errors="ignore").encode() == line for line in lines)
        if 2 * valid_line_count >= len(lines):
            return "utf-8"
        # Numbers and duplicates would outweigh the names. The leading space keeps the first cell from being detected
        # as a file signature.
        cells = (cell for line in lines for cell in _CELL_PATTERN.findall(line) if not cell.isascii())
        sample = b" " + b" ".join(dict.fromkeys(cells))
    import chardet

    detection = chardet.detect(sample, include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES, compat_names=False)
    encoding = detection["encoding"]
    if not encoding:
        raise WattsiftError(f"{path} is not text, Parquet or a workbook. If it is text, give its --encoding.")
    return encoding
