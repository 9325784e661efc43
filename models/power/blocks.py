"""Pack variable-length frame sequences of many meters into rectangular (time, sequences) blocks."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Blocks of this size keep the network's intermediate values in the CPU cache.
_MAX_SEQUENCES_PER_BLOCK = 128
MAX_FRAMES_PER_BLOCK = 512


class BlockLayout(NamedTuple):
    """The assignment of frames to blocks.

    A sequence is a meter's consecutive frames without a gap. Its rank is its index when sorted by descending length.
    """

    frame_indices: NDArray[np.int64]
    """The input index of each frame, ordered by block, and time-major within a block."""
    blocks: NDArray[np.int64]
    """Each row is one block: the rank of its first sequence, its sequence count, and its frames per sequence."""
    meter_indices: NDArray[np.int32]
    """The meter of each sequence, indexed by rank."""
    is_continuation: NDArray[np.bool_]
    """Whether each sequence starts from its meter's stored recurrent state, indexed by rank."""
    is_last_sequence: NDArray[np.bool_]
    """Whether each sequence is the last one of its meter, indexed by rank."""


@njit(cache=True, nogil=True)
def pack_frames(meter_indices: NDArray[np.int32], is_segment_start: NDArray[np.bool_]) -> BlockLayout:
    """Return the block layout of the frames of `meter_indices`. `is_segment_start` marks the start of a sequence."""
    frame_count = len(meter_indices)

    # Build a linked list of the frames of each sequence.
    sequence_by_meter = np.full(meter_indices.max() + 1, -1, np.int32)
    next_frame_indices = np.empty(frame_count, np.int64)
    first_frame_indices = np.empty(frame_count, np.int64)
    last_frame_indices = np.empty(frame_count, np.int64)
    sequence_lengths = np.zeros(frame_count, np.int64)
    sequence_count = 0
    for frame_index in range(frame_count):
        sequence_index = sequence_by_meter[meter_indices[frame_index]]
        if sequence_index < 0 or is_segment_start[frame_index]:
            sequence_index = sequence_count
            sequence_by_meter[meter_indices[frame_index]] = sequence_index
            first_frame_indices[sequence_index] = frame_index
            sequence_count += 1
        else:
            next_frame_indices[last_frame_indices[sequence_index]] = frame_index
        last_frame_indices[sequence_index] = frame_index
        sequence_lengths[sequence_index] += 1

    sequence_by_rank = np.argsort(-sequence_lengths[:sequence_count], kind="mergesort")
    next_frame_by_rank = first_frame_indices[sequence_by_rank]
    meter_by_rank = meter_indices[next_frame_by_rank]
    is_continuation = ~is_segment_start[next_frame_by_rank]

    # Emit blocks for each range of ranks. The range shrinks whenever its shortest sequence is exhausted.
    frame_indices = np.empty(frame_count, np.int64)
    blocks = np.empty((frame_count, 3), np.int64)
    packed_frame_count = 0
    block_count = 0
    for start_rank in range(0, sequence_count, _MAX_SEQUENCES_PER_BLOCK):
        stop_rank = min(start_rank + _MAX_SEQUENCES_PER_BLOCK, sequence_count)
        packed_length = 0
        while stop_rank > start_rank:
            block_width = stop_rank - start_rank
            min_remaining_length = sequence_lengths[sequence_by_rank[stop_rank - 1]] - packed_length
            block_length = min(min_remaining_length, MAX_FRAMES_PER_BLOCK // block_width)
            blocks[block_count, 0] = start_rank
            blocks[block_count, 1] = block_width
            blocks[block_count, 2] = block_length
            block_count += 1
            for _ in range(block_length):
                for rank in range(start_rank, stop_rank):
                    frame_indices[packed_frame_count] = next_frame_by_rank[rank]
                    next_frame_by_rank[rank] = next_frame_indices[next_frame_by_rank[rank]]
                    packed_frame_count += 1
            packed_length += block_length
            while stop_rank > start_rank and sequence_lengths[sequence_by_rank[stop_rank - 1]] == packed_length:
                stop_rank -= 1

    is_last_sequence = sequence_by_meter[meter_by_rank] == sequence_by_rank
    return BlockLayout(frame_indices, blocks[:block_count], meter_by_rank, is_continuation, is_last_sequence)
