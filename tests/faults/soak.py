"""Inject many faults into workers under load, and verify the output: ./dev soak [--faults 200] [--seed 1] [--write]"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.harness import write_docs_section
from tests.faults.harness import open_fault_harness, run_fault_servers


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="the number of faults to inject")
    parser.add_argument("--seed", type=int, default=1, help="the random seed of the load and the faults")
    parser.add_argument("--write", action="store_true", help="write the result to docs/operations.md")
    return parser.parse_args()


def format_summary(result, seed, injected_counts, duration_s):
    """Return the Markdown text for the manual that describes the `VerificationResult` `result`."""
    deletion_status = "not reported" if result.has_misreported_deletions else "reported"
    replay_status = "not equal" if result.replay_mismatch_count else "equal"
    return (
        f"With seed {seed}, {injected_counts.total()} faults of {len(injected_counts)} kinds in "
        f"{duration_s / 60:.0f} minutes: **{result.lost_count} lost and {result.duplicate_count} repeated** of "
        f"{result.output_count:,} outputs.\n"
        f"Of {result.input_count:,} inputs, {result.unaccounted_count} were unaccounted for; "
        f"{result.deleted_count:,} were deleted unread, and {deletion_status} with their offsets.\n"
        f"A replay of the partitions that lost no input gave {result.replayed_count:,} records, "
        f"{replay_status} to the live ones."
    )


def main():
    arguments = parse_arguments()
    directory = Path(mkdtemp(prefix="wattsift-soak-"))
    start_time_s = time.monotonic()
    print(f"Logs and data are kept in {directory}")
    with run_fault_servers(directory) as servers, open_fault_harness(servers, directory, arguments.seed) as harness:
        for fault_name in harness.inject_random_faults(arguments.faults):
            elapsed_s = time.monotonic() - start_time_s
            print(f"{elapsed_s:6.0f} s  {harness.injected_counts.total():4}  {fault_name}", flush=True)
        result = harness.stop_and_verify()
    print(result)
    if arguments.write:
        summary = format_summary(result, arguments.seed, harness.injected_counts, time.monotonic() - start_time_s)
        write_docs_section("operations.md", "soak", summary)
    return 0 if result.is_consistent else 1


if __name__ == "__main__":
    sys.exit(main())
