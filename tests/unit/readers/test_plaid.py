from pathlib import Path

import pytest

from tests.helpers.waveform_files import (
    PLAID_LABELS,
    simulate_steady_load,
    write_plaid_directory,
)
from tests.helpers.waveform_records import (
    write_plaid_csv,
)
from wattsift.models.waveform.features import (
    FEATURE_COLUMNS,
)
from wattsift.readers.plaid import read_examples
from wattsift.readers.waveforms import WaveformOptions
from wattsift.schemas.errors import WattsiftError


@pytest.fixture(scope="module", params=["2014", "2018"])
def plaid_directory(request, tmp_path_factory):
    return write_plaid_directory(tmp_path_factory.mktemp("plaid"), request.param)


@pytest.mark.parametrize("convert_path", [Path, str])
def test_the_published_directory_layouts_are_read(plaid_directory, convert_path):
    examples = read_examples(convert_path(plaid_directory), WaveformOptions())
    assert examples.labels.tolist() == PLAID_LABELS
    assert set(examples.house_ids) == {"house0", "house1"}
    fridge_power_w = examples.features[examples.labels == "fridge", FEATURE_COLUMNS.index("p_w")]
    assert fridge_power_w == pytest.approx(130, rel=0.11)


def test_the_real_metadata_file_is_parsed(data_directory, tmp_path):
    (tmp_path / "meta_2014.json").write_bytes(
        (data_directory / "native" / "plaid_meta" / "meta_2014.json").read_bytes()
    )
    (tmp_path / "2014").mkdir()
    write_plaid_csv(tmp_path / "2014" / "1.csv", simulate_steady_load("laptop", 0))
    # Reaching the missing second record shows that the metadata and the first record were read.
    with pytest.raises(WattsiftError, match=r"2014/2\.csv can't be read"):
        read_examples(tmp_path, WaveformOptions())


def test_an_unsupported_sample_rate_is_rejected(plaid_directory):
    with pytest.raises(WattsiftError, match="must be 2000 to"):
        read_examples(plaid_directory, WaveformOptions(rate_hz=100))
