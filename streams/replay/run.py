"""Plan or resume a replay, execute it, and merge its results."""

import shutil
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
from aiokafka.errors import KafkaError

from ...schemas.errors import WattsiftError, wrap_write_errors
from ..kafka.partition_reader import InputOffsetOutOfRangeError
from ..settings import Settings
from .executor import ProgressCallback, execute_plan
from .partition_replay import get_partition_output_path, get_result_topics
from .plan import ReplayPlan, Request, build_plan, load_stored_plan, write_atomically
from .result_topics import create_result_topics, publish_results

_COPY_BLOCK_BYTES = 1 << 20


def replay(
    settings: Settings,
    out: Path | str,
    request: Request | None = None,
    processes: int | None = 1,
    on_progress: ProgressCallback = lambda _processed_count, _total_count: None,
) -> ReplayPlan:
    """Write `<topic>.jsonl` for each output topic into the directory `out`. Repeat an interrupted call to resume.

    `processes=None` chooses the process count from the cores and the workload. With more than one process, the calling
    script needs an `if __name__ == "__main__":` guard.
    """
    request = request or Request()
    output_directory = Path(out)
    plan_path = output_directory / "replay.json"
    work_directory = output_directory / ".replay-parts"
    with wrap_write_errors("replay", output_directory), _wrap_replay_errors():
        plan = load_stored_plan(plan_path, settings, request)
        if plan is None:
            plan = build_plan(settings, request)
            if request.into_prefix is not None:
                create_result_topics(settings, plan, request.into_prefix)
            shutil.rmtree(work_directory, ignore_errors=True)
            work_directory.mkdir(parents=True)
            write_atomically(plan_path, msgspec.json.encode(plan))
        if plan.counts is None:
            execute_plan(settings, plan, work_directory, processes, on_progress)
            if request.into_prefix is not None:
                publish_results(settings, plan, request.into_prefix, work_directory)
            plan.counts = _merge_output_files(plan, work_directory, output_directory)
            write_atomically(plan_path, msgspec.json.encode(plan))
            shutil.rmtree(work_directory)
    return plan


@contextmanager
def _wrap_replay_errors() -> Iterator[None]:
    """Convert the errors that can interrupt a replay to a `WattsiftError` with recovery instructions."""
    try:
        yield
    except (KafkaError, TimeoutError) as error:
        raise WattsiftError(f"Kafka stopped responding ({error!r}). The same command resumes the replay.") from error
    except BrokenExecutor as error:
        raise WattsiftError(
            "A replay process was terminated, possibly for lack of memory. The same command resumes the replay."
        ) from error
    except InputOffsetOutOfRangeError as error:
        raise WattsiftError(
            f"Retention deleted input before the replay read it: {error} Start again in another directory."
        ) from error


def _merge_output_files(plan: ReplayPlan, work_directory: Path, output_directory: Path) -> dict[str, int]:
    """Concatenate the partition files of `plan` into `output_directory`, and return the record count by topic."""
    record_counts: dict[str, int] = {}
    for partition_range in sorted(plan.partition_ranges, key=lambda partition_range: partition_range.partition):
        for topic in get_result_topics(partition_range.agent_spec):
            mode = "ab" if topic in record_counts else "wb"
            record_counts.setdefault(str(topic), 0)
            with (
                (output_directory / f"{topic}.jsonl").open(mode) as merged_file,
                get_partition_output_path(work_directory, partition_range, topic).open("rb") as partition_file,
            ):
                while block := partition_file.read(_COPY_BLOCK_BYTES):
                    merged_file.write(block)
                    record_counts[topic] += block.count(b"\n")
    return record_counts
