"""Run the manual's examples as they are written.

The code blocks of a page run in order, in a new working directory. All pages share one worker.
"""

import inspect
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

import joblib
import msgspec
import pytest
from markdown_it import MarkdownIt
from typer.main import get_command
from typer.testing import CliRunner

from tests.helpers.paths import REPOSITORY_ROOT
from tests.integration.deployment import Deployment, wait_until
from tests.integration.manual_inputs import INPUT_WRITERS, write_sample_readings
from wattsift.cli.main import app
from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions
from wattsift.readers.sales import TableOptions, detect_table_reader
from wattsift.schemas.channels import RECORD_TYPES
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.meters import inspect_meter
from wattsift.streams.model_loading import load_model_set
from wattsift.streams.publish import publish_readings
from wattsift.streams.runtime.agent_specs import AGENT_SPECS
from wattsift.streams.settings import load_settings

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])

SKIPPED_COMMANDS = {
    "pip ": "It needs the network. `./dev release` tests the installation from a wheel and from a git URL.",
    "./dev ": "It runs the tests or a benchmark. Only the existence of the subcommand is checked.",
    "cd $WATTSIFT_DATA": "It only precedes the training of the shipped model.",
    "wattsift train power refit/": "It trains the shipped model on real data, which takes minutes.",
    "wattsift demo": "It starts servers. test_launcher.py and `./dev release` test it.",
    "wattsift local": "It starts servers. test_launcher.py and `./dev release` test it.",
    "wattsift dashboard": "It listens on a fixed port until Ctrl-C. test_dashboard.py tests it.",
    "wattsift webhook": "It needs a receiver. test_webhook.py tests it.",
}
"""Maps a command prefix to the reason why it is not run. The arguments of a wattsift command are still parsed."""

EXTRA_ARGUMENTS = {
    "wattsift tail": "--count 1",
    "wattsift train power": "--updates 20",
    "wattsift train waveform": "--method paper --epochs 5",
    "wattsift evaluate waveform PLAID/ --split": "--method paper --epochs 5",
    "wattsift evaluate sales": "--no-peers",
}
"""Maps a command prefix to the arguments that are appended to make the command finish quickly."""

BLOCKING_CALLS = ("KafkaConsumer(", "dashboard.wait()")
"""A Python example that contains one of these never returns, so it is stopped at its first `print`."""

NON_COMMAND_OPTIONS = {"--write", "--constraint", "--help"}
"""The options in the manual that no wattsift command declares: those of `./dev`, pip and Typer."""


def iter_cli_commands(group=None, group_path=()):
    """Yield (path, command) for every leaf command of the CLI. The path is a tuple such as ("topics", "create")."""
    for name, command in (group or get_command(app)).commands.items():
        command_path = (*group_path, name)
        if hasattr(command, "commands"):
            yield from iter_cli_commands(command, command_path)
        else:
            yield command_path, command


def read_code_blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def run_console_block(text, monkeypatch):
    if "--partitions" in text:  # The partition count of the shared worker's topics must not change.
        monkeypatch.setenv("WATTSIFT_TOPIC_PREFIX", "new.")
    for line in text.splitlines():
        if line.startswith("export "):
            check_exported_settings(line)
            continue
        foreground_line = " ".join(shlex.split(line, comments=True)).removesuffix(" &")
        for command_line in foreground_line.split(" && "):
            if command_line.startswith(tuple(SKIPPED_COMMANDS)):
                check_skipped_command(command_line)
            else:
                run_command_line(command_line)


def check_exported_settings(line):
    """Assert that `line` exports valid settings. They are not applied, because they name hosts outside the test."""
    result = subprocess.run(["bash", "-ec", f"{line}\nenv"], env={"PATH": os.environ["PATH"]}, capture_output=True)
    variables = dict(re.findall(r"^WATTSIFT_(\w+)=(.+)", result.stdout.decode(), re.MULTILINE))
    assert len(variables) == line.count("WATTSIFT_"), line
    load_settings(**{name.lower(): value for name, value in variables.items()})


def check_skipped_command(command_line):
    """Assert that the `./dev` subcommand of `command_line` exists, or that its wattsift arguments can be parsed."""
    program, *arguments = command_line.split()
    if program == "./dev":
        usage_line = (REPOSITORY_ROOT / "dev").read_text().splitlines()[1]
        assert arguments[0] in usage_line.split(), command_line
    elif program == "wattsift":
        matches = [(path, command) for path, command in iter_cli_commands() if tuple(arguments[: len(path)]) == path]
        assert len(matches) == 1, command_line
        command_path, command = matches[0]
        command.make_context(command_line, arguments[len(command_path) :])


def expand_glob(argument):
    return [str(path) for path in sorted(Path().glob(argument))] if "*" in argument else [argument]


def run_command_line(command_line):
    program, *raw_arguments = command_line.split()
    assert program == "wattsift", f"`{command_line}` is not a wattsift command, and is not in SKIPPED_COMMANDS."
    arguments = [argument for raw_argument in raw_arguments for argument in expand_glob(raw_argument)]
    for prefix, extra_arguments in EXTRA_ARGUMENTS.items():
        if command_line.startswith(prefix):
            arguments += extra_arguments.split()
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{command_line}\n{result.output}"


class ExampleStoppedError(Exception):
    """Raised in place of the first `print` of an example that contains one of `BLOCKING_CALLS`."""


def run_python_block(text, namespace):
    def stop_example(*_values):
        raise ExampleStoppedError

    source = text.replace("127.0.0.1:9092", os.environ["WATTSIFT_KAFKA_BOOTSTRAP"])
    code = compile(source, "<example>", "exec")
    if any(call in text for call in BLOCKING_CALLS):
        with pytest.raises(ExampleStoppedError):
            exec(code, namespace | {"print": stop_example})
    else:
        exec(code, namespace)


def check_toml_block(text):
    """Load `text` as rules or settings. A comment in its first line may give a file name, which later examples use."""
    filename_match = re.match(r"# (\S+\.toml)\n", text)
    path = Path(filename_match[1] if filename_match else "example.toml")
    path.write_text(text)
    if "[rules." in text:
        load_model_set(rules=path)
    else:
        load_settings(path, kafka_password="from a variable")


def check_csv_block(text):
    path = Path("example.csv")
    path.write_text(text)
    read_region_table = detect_table_reader(path)
    if read_region_table:
        assert read_region_table(path, TableOptions()).records
    else:
        assert read_readings(path, ReadOptions(), grace_s=0).table.height


def matches_record_type(record, record_type):
    """Return whether the dictionary `record` is a valid `record_type` without unknown fields."""
    try:
        struct = msgspec.convert(record, record_type)
    except msgspec.ValidationError:
        return False
    return record.keys() <= set(struct.__struct_fields__)


def check_json_block(text):
    json_lines = text.replace("\n ", " ")  # An indented line continues the previous record.
    for record in msgspec.json.Decoder().decode_lines(json_lines):
        if "data" in record:  # This is an abridged alert in the webhook's envelope, which test_webhook.py checks.
            continue
        assert any(matches_record_type(record, record_type) for record_type in RECORD_TYPES.values()), record


def check_code_block(block, namespace, monkeypatch):
    match block.info:
        case "console":
            run_console_block(block.content, monkeypatch)
        case "python":
            run_python_block(block.content, namespace)
        case "toml":
            check_toml_block(block.content)
        case "csv":
            check_csv_block(block.content)
        case "json":
            check_json_block(block.content)
        case language:
            assert language == "text", f"There is no check for {language!r}. Only a diagram may use 'text'."


def is_meter_stored(settings, meter_id):
    try:
        inspect_meter(settings, meter_id)
    except WattsiftError:
        return False
    return True


def load_processor_factories(settings):
    for agent_spec in AGENT_SPECS:
        agent_spec.load_processor_factory(settings)


@pytest.fixture(scope="module")
def shared_deployment(servers, tmp_path_factory):
    """Yield a deployment with the default topic names, whose worker has processed one day of the meter m-17."""
    kafka_bootstrap, redis_url = servers
    directory = tmp_path_factory.mktemp("manual")
    with ExitStack() as cleanup:
        deployment = Deployment(
            directory,
            cleanup,
            partitions=1,
            kafka_bootstrap=kafka_bootstrap,
            redis_url=redis_url,
            topic_prefix="",
            forecast_delay_s=0.5,
        )
        deployment.start_worker()
        readings_path = write_sample_readings(directory / "day.csv", "m-17")
        publish_readings(deployment.settings, read_readings(readings_path, ReadOptions(), grace_s=0).table)
        deployment.wait_until_consumed()
        wait_until(lambda: is_meter_stored(deployment.settings, "m-17"))
        yield deployment


@pytest.mark.timeout(180)
@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, shared_deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in shared_deployment.setting_overrides.items():
        monkeypatch.setenv(f"WATTSIFT_{name.upper()}", str(value))
    # The shared worker serves all pages, so `wattsift worker` only loads the settings, models and rules it is given.
    monkeypatch.setattr("wattsift.streams.worker.run_worker", load_processor_factories)
    monkeypatch.setattr("wattsift.streams.runtime.json_logging.configure_json_logging", lambda: None)

    blocks = read_code_blocks(page)
    tokens = {token for block in blocks for token in re.findall(r"[\w.-]+", block.content)}
    for filename in INPUT_WRITERS.keys() & tokens:
        INPUT_WRITERS[filename](tmp_path / filename)

    namespace = {}
    for block in blocks:
        print(f"{page.name}, line {block.map[0] + 1}")  # The captured output shows which block failed.
        with monkeypatch.context() as block_monkeypatch, joblib.parallel_config("sequential"):
            check_code_block(block, namespace, block_monkeypatch)


def format_parameter(parameter):
    """Return `parameter` as docs/python.md writes it: a keyword-only parameter ends with "=…"."""
    return f"{parameter.name}=…" if parameter.kind == parameter.KEYWORD_ONLY else parameter.name


def test_every_command_has_a_python_call_with_the_documented_parameters():
    text = (REPOSITORY_ROOT / "docs" / "python.md").read_text()
    command_names = [" ".join(command_path) for command_path, _ in iter_cli_commands()]
    undocumented_commands = [name for name in command_names if f"| `{name}` | `wattsift." not in text]
    assert undocumented_commands == []

    for qualified_name, parameter_list in re.findall(r"`(wattsift\.\w+\.[\w.]+)(?:\((.*?)\))?`", text):
        definition = resolve_name(qualified_name)
        if parameter_list:
            documented_parameters = parameter_list.split(", ")
            actual_parameters = list(map(format_parameter, inspect.signature(definition).parameters.values()))
            assert actual_parameters[: len(documented_parameters)] == documented_parameters, qualified_name


def read_heading_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_options_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            assert anchor in read_heading_anchors(target_path), target

    command_options = {
        option
        for _, command in iter_cli_commands()
        for parameter in command.params
        for option in parameter.opts + parameter.secondary_opts
    }
    documented_options = set(re.findall(r"`(--[a-z-]+)", text))
    assert documented_options <= command_options | NON_COMMAND_OPTIONS
