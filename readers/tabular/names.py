"""Checks and encoding of a file's meter ids and region names. The names themselves are never modified."""

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.readings import MAX_METER_ID_LENGTH

MAX_METERS = 8_000_000


def report_similar_names(names: pl.Series, kind: str, diagnostics: list[str]) -> None:
    """Append a message to `diagnostics` if two `names` differ only in case, Unicode form or trailing periods.

    Such a pair is probably a typo, which would split one history in two. `kind` is the plural noun for the message.
    """
    names = names.unique(maintain_order=True)
    normalized_names = names.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if (normalized_names == names).all():
        return
    duplicate_names = normalized_names.filter(normalized_names.is_duplicated())
    if not duplicate_names.is_empty():
        first_name, second_name = names.filter(normalized_names == duplicate_names[0])[:2]
        diagnostics.append(
            f"{first_name!r} and {second_name!r} were read as two {kind}. If they are the same, spell them identically."
        )


class MeterIdEncoder:
    """Assigns consecutive integer codes to meter ids, in order of first appearance."""

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        # polars frees the categories as soon as no Series refers to them, so this reference must be kept.
        self._last_encoded_ids = pl.Series(dtype=pl.Categorical(self._categories))

    @property
    def meter_ids(self) -> pl.Series:
        """The ids encoded so far, indexed by code."""
        return self._categories.to_series()

    def encode_ids(self, meter_ids: pl.Series) -> pl.Series:
        """Return the code of each of `meter_ids`.

        The code is null for an id that is too long, or that has undecodable bytes and so may collide with another id.
        """
        is_valid = (meter_ids.str.len_chars() <= MAX_METER_ID_LENGTH) & ~meter_ids.str.contains("\ufffd", literal=True)
        if not is_valid.all():
            meter_ids = meter_ids.set(~is_valid.fill_null(True), None)
        self._last_encoded_ids = meter_ids.cast(self._last_encoded_ids.dtype)
        codes = self._last_encoded_ids.to_physical()
        if (codes >= MAX_METERS).any():
            raise WattsiftError(f"The file has over {MAX_METERS:,} meters. Split it, or name another --meter-column.")
        return codes
