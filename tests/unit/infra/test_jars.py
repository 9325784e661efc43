import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from wattsift.infra import jars


def test_concurrent_downloads_are_serialised(tmp_path, monkeypatch):
    build_events = []

    def build_fake_environment(*_args, **_kwargs):
        build_events.append("begin")
        time.sleep(0.05)
        build_events.append("end")
        return SimpleNamespace(all_jars=[])

    monkeypatch.setenv("JGO_CACHE_DIR", str(tmp_path / "new"))
    monkeypatch.setattr(jars.jgo, "build", build_fake_environment)
    with ThreadPoolExecutor(max_workers=3) as executor:
        futures = [executor.submit(jars.fetch_kafka_jars) for _ in range(3)]
    assert [future.result() for future in futures] == [[], [], []]
    assert build_events == ["begin", "end"] * 3


def test_interrupted_download_leaves_no_partial_file(tmp_path, monkeypatch):
    def iter_interrupted_content(**_kwargs):
        yield b"<project"
        raise KeyboardInterrupt

    def get_fake_response(*_args, **_kwargs):
        return SimpleNamespace(status_code=200, headers={}, iter_content=iter_interrupted_content)

    for variable_name in ("JGO_CACHE_DIR", "M2_REPO", "HOME"):
        monkeypatch.setenv(variable_name, str(tmp_path))
    monkeypatch.setattr("jgo.util.http.get", get_fake_response)
    with pytest.raises(KeyboardInterrupt):
        jars.fetch_kafka_jars()

    artifact_directories = list(tmp_path.glob("org/*/*/*/*"))
    assert artifact_directories, "The download did not start."
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["wattsift.lock"]
