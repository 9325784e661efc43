"""Import constraints of the layered architecture, and the directory layout of the unit tests."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

from tests.helpers.paths import REPOSITORY_ROOT, SOURCE_PACKAGES

# Maps a package name to the layers of the package's submodules, in ascending order. A submodule may import from a
# lower layer, but not from the same layer. The wildcard "*" matches all unlisted submodules, which may import each
# other.
LAYERS_BY_PACKAGE = {
    "": [["schemas"], ["models", "infra"], ["processors"], ["streams", "readers"], ["api"], ["reports"], ["cli"]],
    "models": [["*"], ["training", "interval"], ["power", "heat_pump", "waveform", "sales"]],
    "processors": [["core"], ["power", "energy", "alerts", "waveform", "sales"], ["meter"]],
    "streams": [
        ["dashboard_settings", "model_loading"],
        ["settings"],
        ["serde"],
        ["kafka"],
        ["state"],
        ["runtime"],
        ["*"],
        ["replay", "webhook"],
    ],
    "readers": [["tabular"], ["rows", "sales", "waveforms"], ["formats"], ["readings"], ["*"]],
}
IO_THREAD_AND_CLOCK_MODULES = {
    *("os", "io", "pathlib", "shutil", "tempfile", "socket", "subprocess", "logging", "sqlite3", "urllib", "http"),
    *("aiohttp", "aiokafka", "faust", "kafka", "redis"),
    *("threading", "concurrent", "multiprocessing", "asyncio", "uvloop"),
    *("time", "random", "secrets", "uuid"),
}
IO_AND_CLOCK_CALLS = {"open", "print", "now", "utcnow", "today", "read_text", "read_bytes", "write_text", "write_bytes"}
TRAINING_LIBRARIES = {"torch", "onnx", "xgboost", "sklearn", "imblearn"}


def list_python_files(*directories):
    paths = (path for directory in directories for path in (REPOSITORY_ROOT / directory).rglob("*.py"))
    return sorted(path.relative_to(REPOSITORY_ROOT) for path in paths)


@cache
def list_ast_nodes(path):
    return list(ast.walk(ast.parse((REPOSITORY_ROOT / path).read_text())))


def list_imports(path):
    """Return the absolute dotted name of each import in the file at `path`, including function-level imports."""
    package_name = ".".join(["wattsift", *path.parent.parts])
    imported_names = []
    for node in list_ast_nodes(path):
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module_name = resolve_name("." * node.level + (node.module or ""), package_name)
            imported_names += [f"{module_name}.{alias.name}" for alias in node.names]
    return imported_names


def list_imported_libraries(path):
    return {name.partition(".")[0] for name in list_imports(path)}


def is_import_allowed(importer_name, imported_name):
    """Return whether LAYERS_BY_PACKAGE allows the module `importer_name` to import `imported_name`.

    Both dotted names omit the `wattsift.` prefix. The layers of the deepest common package apply.
    """
    importer_parts = importer_name.split(".")
    for depth, (importer_child, imported_child) in enumerate(
        zip(importer_parts, imported_name.split("."), strict=False)
    ):
        if importer_child == imported_child:
            continue
        layers = LAYERS_BY_PACKAGE.get(".".join(importer_parts[:depth]), [["*"]])
        layer_index_by_child = {child: layer_index for layer_index, layer in enumerate(layers) for child in layer}
        if importer_child not in layer_index_by_child and imported_child not in layer_index_by_child:
            return "*" in layer_index_by_child
        importer_layer_index, imported_layer_index = (
            layer_index_by_child.get(child, layer_index_by_child.get("*")) for child in (importer_child, imported_child)
        )
        return imported_layer_index < importer_layer_index
    return True


@pytest.mark.parametrize(
    ("importer", "imported", "is_allowed"),
    [
        ("api.frames", "readers.rows.ReadOptions", True),
        ("streams.publish", "readers.rows.ReadOptions", False),
        ("processors.meter.processor", "processors.power.engine.PowerEngine", True),
        ("processors.energy.rollup", "processors.power.engine.PowerEngine", False),
        ("processors.core.expiry", "processors.meter.settings.MeterSettings", False),
        ("streams.kafka.clients", "streams.topics.create_topics", False),
        ("streams.meters", "streams.publish.publish_records", True),
    ],
)
def test_the_layer_check_applies_to_subpackages(importer, imported, is_allowed):
    assert is_import_allowed(importer, imported) == is_allowed


def test_no_import_violates_the_layer_order():
    import_pairs = [
        (".".join(path.with_suffix("").parts), name.removeprefix("wattsift."))
        for path in list_python_files(*SOURCE_PACKAGES)
        for name in list_imports(path)
        if name.startswith("wattsift.")
    ]
    assert len(import_pairs) > 1000
    assert [import_pair for import_pair in import_pairs if not is_import_allowed(*import_pair)] == []


def test_every_subpackage_of_a_layered_package_has_a_layer():
    for package, layers in LAYERS_BY_PACKAGE.items():
        subpackages = {path.parent.name for path in (REPOSITORY_ROOT / package).glob("*/__init__.py")}
        assert subpackages - {"tests", "benchmarks"} <= {child for layer in layers for child in layer}


def test_processors_use_no_io_threading_or_clock_api():
    violations = []
    for path in list_python_files("processors"):
        callee_nodes = [node.func for node in list_ast_nodes(path) if isinstance(node, ast.Call)]
        called_names = {getattr(callee_node, "attr", getattr(callee_node, "id", None)) for callee_node in callee_nodes}
        forbidden_names = (list_imported_libraries(path) & IO_THREAD_AND_CLOCK_MODULES) | (
            called_names & IO_AND_CLOCK_CALLS
        )
        violations += [(str(path), name) for name in sorted(forbidden_names)]
    assert violations == []


def test_only_model_training_modules_import_the_training_libraries():
    importer_paths = [
        path for path in list_python_files(*SOURCE_PACKAGES) if list_imported_libraries(path) & TRAINING_LIBRARIES
    ]
    assert importer_paths
    assert [
        path for path in importer_paths if path.parts[0] != "models" or "training" not in path.with_suffix("").parts
    ] == []


def test_every_unit_test_directory_matches_a_source_package():
    test_directories = {path.parent.relative_to("tests/unit") for path in list_python_files("tests/unit")}
    assert [
        directory
        for directory in test_directories - {Path()}
        if not (REPOSITORY_ROOT / directory / "__init__.py").exists()
    ] == []


def normalize_distribution_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


@pytest.mark.parametrize(
    ("directories", "extras"),
    [
        (SOURCE_PACKAGES, ["local", "train", "peers"]),
        (["tests"], ["local", "train", "peers", "test", "fuzz"]),
        (["benchmarks"], ["local", "train", "peers", "bench"]),
    ],
    ids=["source", "tests", "benchmarks"],
)
def test_every_imported_library_is_declared(directories, extras):
    project_metadata = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    requirements = [
        *project_metadata["dependencies"],
        *(requirement for extra in extras for requirement in project_metadata["optional-dependencies"][extra]),
    ]
    declared_distributions = set(map(normalize_distribution_name, requirements))
    distributions_by_library = packages_distributions()
    libraries = {library for path in list_python_files(*directories) for library in list_imported_libraries(path)}
    undeclared_libraries = [
        library
        for library in sorted(libraries - sys.stdlib_module_names - {"wattsift", "tests", "benchmarks"})
        if declared_distributions.isdisjoint(
            map(normalize_distribution_name, distributions_by_library.get(library, [library]))
        )
    ]
    assert undeclared_libraries == []
