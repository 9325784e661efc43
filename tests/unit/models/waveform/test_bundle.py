from wattsift.models.waveform.bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle, write_bundle
from wattsift.models.waveform.model import WaveformModel


def test_a_bundle_is_written_and_loaded_by_str_path(tmp_path):
    bundle = read_bundle(SHIPPED_BUNDLE_DIRECTORY)
    write_bundle(str(tmp_path), bundle)
    assert WaveformModel(str(tmp_path)).id == bundle.id
    assert (tmp_path / "manifest.json").read_bytes() == (SHIPPED_BUNDLE_DIRECTORY / "manifest.json").read_bytes()
