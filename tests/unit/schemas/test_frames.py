import numpy as np
import pytest

from tests.helpers.factories import START_TIME
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.frames import FrameEncoder


def test_the_encoder_rejects_an_unsupported_sample_rate():
    with pytest.raises(WattsiftError, match="2000 to 50000 Hz"):
        FrameEncoder(1000, START_TIME)


def test_the_encoder_rejects_more_than_three_phases():
    with pytest.raises(WattsiftError, match="at most 3 phases"):
        FrameEncoder(6400, START_TIME).encode(np.zeros((3, 100)), np.zeros((3, 100)))
