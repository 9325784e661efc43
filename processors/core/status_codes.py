"""The status codes that the kernels assign to readings, with their counts and dead-letter reasons."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ...schemas.dead_letters import DeadLetterReason
from ...schemas.readings import MAX_ENERGY_KWH, MAX_POWER_W

USED, DUPLICATE, LATE, BAD_POWER, BAD_TIMESTAMP, BAD_REGISTER, KIND_MISMATCH = range(7)
"""Every code from LATE on causes a dead letter."""

REJECTIONS_BY_STATUS: dict[int, tuple[DeadLetterReason, str]] = {
    LATE: (
        "late",
        "The reading is more than grace_s behind its meter's newest reading, or older than the stored intervals.",
    ),
    BAD_POWER: (
        "bad_power",
        f"The reading is missing, or not within {MAX_POWER_W:.0e} W or {MAX_ENERGY_KWH:.0e} kWh of zero.",
    ),
    BAD_TIMESTAMP: ("bad_timestamp", "The time is missing, before 2000, or more than max_ahead_s in the future."),
    BAD_REGISTER: ("bad_register", "The register's value or time is inconsistent with its other readings."),
    KIND_MISMATCH: ("bad_register", "A meter sends either intervals or a register. `wattsift forget` lets it change."),
}
TIMESTAMP_OUTLIER_REJECTION: tuple[DeadLetterReason, str] = (
    "stray_timestamp",
    "The time is far ahead of the meter's readings before and after it.",
)


def count_status_codes(status_codes: NDArray[np.uint8], outlier_count: int = 0) -> Counter[str]:
    """Return the number of used, duplicate, late and rejected readings in `status_codes`.

    A timestamp outlier was counted as used while it was quarantined, so `outlier_count` moves from used to rejected.
    """
    used_count, duplicate_count, late_count, *rejected_counts = np.bincount(
        status_codes, minlength=KIND_MISMATCH + 1
    ).tolist()
    return Counter(
        used=used_count - outlier_count,
        duplicate=duplicate_count,
        late=late_count,
        rejected=sum(rejected_counts) + outlier_count,
    )
