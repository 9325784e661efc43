import pytest

from tests.helpers.paths import REPOSITORY_ROOT
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams.settings import Settings, load_settings


@pytest.mark.parametrize("convert_path", [lambda path: path, str], ids=["Path", "str"])
def test_arguments_override_environment_variables_which_override_the_file(tmp_path, monkeypatch, convert_path):
    settings_path = tmp_path / "settings.toml"
    settings_path.write_text('grace_s = 1\nmax_gap_s = 100\nlinger_s = 1\n[topics]\ndead-letters = "dlq"')
    monkeypatch.setenv("WATTSIFT_GRACE_S", "2")
    monkeypatch.setenv("WATTSIFT_MAX_GAP_S", "200")
    settings = load_settings(convert_path(settings_path), grace_s=3, topic_prefix="x.")
    assert (settings.grace_s, settings.max_gap_s, settings.linger_s) == (3, 200, 1)
    assert settings.get_topic_name(Topic.DEAD_LETTERS) == "dlq"
    assert settings.get_topic_name(Topic.AGGREGATE_POWER) == "x.aggregate-power"


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"grace": 1}, "grace"),
        ({"grace_s": "soon"}, "grace_s"),
        ({"grace_s": 400}, "less than max_gap_s"),
        ({"kafka_username": "u", "kafka_password": "hunter2"}, "SASL_SSL"),
        ({"kafka_pasword": "hunter2"}, "kafka_pasword"),
        ({"topics": {"dead-letters": "aggregate-power"}}, "unique name"),
    ],
)
def test_the_error_names_the_invalid_setting_and_reveals_no_secret(overrides, expected_message):
    with pytest.raises(WattsiftError, match=expected_message) as error_info:
        load_settings(**overrides)
    assert "hunter2" not in str(error_info.value)


def test_every_setting_is_in_the_manual():
    manual_text = (REPOSITORY_ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual_text] == []
