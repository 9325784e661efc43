import numpy as np

from wattsift.models.waveform.features import IMAGE_SIZE, POINTS_PER_CYCLE, render_trajectory_images


def test_the_trajectory_image_of_a_resistor_is_the_diagonal():
    sine_wave = np.sin(np.linspace(0, 2 * np.pi, POINTS_PER_CYCLE, endpoint=False))
    images = render_trajectory_images(np.array([[256 * sine_wave, 4 * sine_wave]]))
    assert (images[0, 0] == np.eye(IMAGE_SIZE)).all()
