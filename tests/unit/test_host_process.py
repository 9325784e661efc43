"""Importing wattsift has no side effects on the host process or the user's home directory."""

import json
import os
import subprocess
import sys

from tests.helpers.paths import REPOSITORY_ROOT


def build_clean_environment(home_directory):
    """Return an environment with only the inherited PATH and PYTHONPATH, and with HOME set to `home_directory`."""
    inherited_variables = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH")}
    return inherited_variables | {"HOME": str(home_directory)}


def test_loading_a_model_writes_no_telemetry_to_the_home_directory(tmp_path):
    script = "from wattsift.models.power.model import PowerModel; PowerModel()"
    # onnxruntime disables telemetry if the environment variables of a CI system are set.
    subprocess.run([sys.executable, "-c", script], check=True, env=build_clean_environment(tmp_path))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_importing_every_module_changes_no_library_global_or_process_setting(tmp_path):
    command = [sys.executable, "-m", "tests.helpers.import_side_effects"]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=build_clean_environment(tmp_path))
    assert json.loads(output) == []
