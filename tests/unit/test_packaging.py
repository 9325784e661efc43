"""The contents of the wheel. `./dev release` also installs and runs the wheel."""

import shutil
import subprocess
import sys
from zipfile import ZipFile

from tests.helpers.paths import REPOSITORY_ROOT


def test_the_wheel_contains_every_source_file_template_and_model(tmp_path):
    package_names = {path.parent.name for path in REPOSITORY_ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"}
    ignore_generated_files = shutil.ignore_patterns("__pycache__", ".*")
    for package_name in package_names:
        shutil.copytree(REPOSITORY_ROOT / package_name, tmp_path / package_name, ignore=ignore_generated_files)
    expected_paths = {f"wattsift/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    for file_name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY_ROOT / file_name, tmp_path)

    build_script = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build_script], cwd=tmp_path, check=True)

    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packaged_paths = {path for path in wheel.namelist() if ".dist-info/" not in path}
    assert packaged_paths == expected_paths
    assert "wattsift/models/power/shipped/live.onnx" in packaged_paths
    assert packaged_paths >= {f"wattsift/{package_name}/py.typed" for package_name in package_names}
