"""Import every wattsift module, and print the names of the process-wide settings that changed, as a JSON list.

Run it in a new interpreter: `python -m tests.helpers.import_side_effects`.
"""

import ast
import asyncio
import gc
import importlib
import importlib.util
import json
import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

MONITORED_LIBRARIES = ("aiokafka", "kafka", "faust")


def find_source_files():
    """Return the path of every wattsift module except `__main__`, by module name, without importing any."""
    source_files = {}
    for package in ("schemas", "models", "processors", "streams", "readers", "api", "reports", "infra", "cli"):
        [directory] = importlib.util.find_spec(f"wattsift.{package}").submodule_search_locations
        for path in sorted(Path(directory).rglob("*.py")):
            components = ["wattsift", package, *path.relative_to(directory).with_suffix("").parts]
            if components[-1] != "__main__":
                source_files[".".join(components).removesuffix(".__init__")] = path
    return source_files


def import_dependencies(source_files):
    """Import every other module that `source_files` import, so that its side effects are part of the baseline."""
    module_names = set()
    for path in source_files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                module_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                module_names.add(node.module)
                module_names.update(f"{node.module}.{alias.name}" for alias in node.names)
    for module_name in sorted(module_names):
        if not module_name.startswith("wattsift"):
            with suppress(ModuleNotFoundError):  # The name is an attribute of a module, or an optional dependency.
                importlib.import_module(module_name)


def capture_process_settings():
    root_logger = logging.getLogger()
    return {
        **{f"os.environ[{name}]": value for name, value in os.environ.items()},
        **{f"handler of {number.name}": signal.getsignal(number) for number in signal.Signals},
        "event loop policy": asyncio.get_event_loop_policy(),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks)),
        "root logger": (root_logger.level, list(root_logger.handlers), list(root_logger.filters)),
        "warning filters": list(warnings.filters),
        "threads": threading.enumerate(),
        "sys": (list(sys.path), sys.getrecursionlimit(), sys.getswitchinterval(), sys.excepthook),
    }


def capture_library_attributes():
    """Return the globals of the loaded modules of `MONITORED_LIBRARIES`, and the attributes of their classes."""
    attributes = {}
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] not in MONITORED_LIBRARIES:
            continue
        for name, value in vars(module).items():
            attributes[f"{module_name}.{name}"] = value
            if isinstance(value, type):
                attributes |= {f"{module_name}.{name}.{key}": member for key, member in vars(value).items()}
    return attributes


def find_side_effects():
    source_files = find_source_files()
    assert len(source_files) > 100
    # The variable keeps onnxruntime's telemetry off, and is removed so that the baseline does not include it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import_dependencies(source_files.values())
    del os.environ["ORT_DISABLE_TELEMETRY"]
    settings_before = capture_process_settings()
    attributes_before = capture_library_attributes()
    for module_name in source_files:
        importlib.import_module(module_name)
    settings_after = capture_process_settings()
    attributes_after = capture_library_attributes()
    changed_settings = [
        name for name in settings_before | settings_after if settings_before.get(name) != settings_after.get(name)
    ]
    changed_attributes = [name for name, value in attributes_before.items() if attributes_after.get(name) is not value]
    return changed_settings + changed_attributes


if __name__ == "__main__":
    print(json.dumps(find_side_effects()))
