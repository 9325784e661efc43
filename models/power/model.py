"""Inference with a power model, through onnxruntime."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..bundles import create_inference_session
from .blocks import MAX_FRAMES_PER_BLOCK, pack_frames
from .bundle import SHIPPED_BUNDLE_DIRECTORY, PowerBundle, read_bundle
from .features import FEATURE_STATE_SIZE, compute_backward_features, compute_features

_INT8_TO_UNIT_SCALE = np.float32(1 / 127)


class PowerModel:
    """A loaded power bundle without per-meter state. All partitions share one instance."""

    def __init__(self, source: str | Path | PowerBundle | None = None) -> None:
        """Load `source`, which is a bundle or a bundle's directory. The default is the shipped bundle."""
        bundle = source if isinstance(source, PowerBundle) else read_bundle(source or SHIPPED_BUNDLE_DIRECTORY)
        self.id = bundle.id
        self.manifest = bundle.manifest
        self.appliance_names = [appliance.name for appliance in self.manifest.appliances]
        self.recurrent_state_size = FEATURE_STATE_SIZE + self.manifest.state_size
        self._logits_per_frame = len(self.appliance_names) * self.manifest.steps_per_frame
        self.live_logits_size = self._logits_per_frame + self.manifest.summary_size
        self._live_session = create_inference_session(bundle.live_graph)
        self._settled_session = create_inference_session(bundle.settled_graph)

    def run_live_model(
        self,
        meter_indices: NDArray[np.int32],
        is_segment_start: NDArray[np.bool_],
        mean_w: NDArray[np.float32],
        end_w: NDArray[np.float32],
        recurrent_state: NDArray[np.float32],
    ) -> NDArray[np.float32]:
        """Return the live scores of each frame, in the layout that `PowerBundle` describes.

        The arguments are those of `compute_features`. `recurrent_state` has the shape (meters, recurrent_state_size)
        and is updated in place.
        """
        frame_count = len(meter_indices)
        scores = np.empty((frame_count, self.live_logits_size + len(self.appliance_names)), np.float32)
        if not frame_count:
            return scores

        layout = pack_frames(meter_indices, is_segment_start)
        frame_s = float(self.manifest.step_s * self.manifest.steps_per_frame)
        features = compute_features(meter_indices, is_segment_start, mean_w, end_w, frame_s, recurrent_state)
        features = features.take(layout.frame_indices, axis=0)
        network_state = recurrent_state[layout.meter_indices, FEATURE_STATE_SIZE:]
        network_state[~layout.is_continuation] = 0

        block_start = 0
        for first_rank, sequence_count, frames_per_sequence in layout.blocks.tolist():
            block_frame_count = sequence_count * frames_per_sequence
            rank_slice = slice(first_rank, first_rank + sequence_count)
            frame_slice = slice(block_start, block_start + block_frame_count)
            inputs = {
                "features": features[frame_slice].reshape(frames_per_sequence, sequence_count, -1),
                "state": network_state[rank_slice],
            }
            block_scores, next_state = self._live_session.run(None, inputs)
            scores[layout.frame_indices[frame_slice]] = block_scores.reshape(block_frame_count, -1)
            network_state[rank_slice] = next_state
            block_start = frame_slice.stop

        updated_meter_indices = layout.meter_indices[layout.is_last_sequence]
        recurrent_state[updated_meter_indices, FEATURE_STATE_SIZE:] = network_state[layout.is_last_sequence]
        return scores

    def run_backward_model(
        self, mean_w: NDArray[np.float32], live_logits: NDArray[np.int8], frame_counts: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Return the settled scores as (frames, windows, scores), in the layout that `PowerBundle` describes.

        `mean_w` and `frame_counts` are the arguments of `compute_backward_features`. `live_logits` has the shape
        (windows, frames, live_logits_size), and is quantised so that 127 represents 1.
        """
        window_count, frames_per_window, _ = live_logits.shape
        scores = np.empty((frames_per_window, window_count, 2 * self._logits_per_frame), np.float32)
        windows_per_batch = max(2 * MAX_FRAMES_PER_BLOCK // frames_per_window, 1)
        for first_window_index in range(0, window_count, windows_per_batch):
            window_slice = slice(first_window_index, first_window_index + windows_per_batch)
            inputs = {
                "features": compute_backward_features(mean_w[window_slice], frame_counts[window_slice]),
                "notes": np.multiply(live_logits[window_slice].swapaxes(0, 1), _INT8_TO_UNIT_SCALE, order="C"),
            }
            scores[:, window_slice] = self._settled_session.run(None, inputs)[0]
        return scores
