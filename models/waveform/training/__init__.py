"""Train waveform models. These modules require the `train` extra."""
