"""The running workers of a fault test."""

import signal
import sys

from tests.integration.deployment import join_log_tails, wait_until

_REBALANCE_TIMEOUT_S = 90


def was_killed(worker):
    return worker.process.poll() == -signal.SIGKILL


class WorkerPool:
    """Starts `tests.faults.worker` processes, and tracks in `workers` those that are expected to be running.

    `violations` are the keys of `PROTOCOL_VIOLATIONS` that every worker applies.
    """

    def __init__(self, deployment, violations):
        self._deployment = deployment
        self._command = [sys.executable, "-m", "tests.faults.worker", deployment.directory, *violations]
        self.workers = []

    def start_workers(self, count=1):
        for _ in range(count):
            self.workers.append(self._deployment.start_worker(self._command))

    def pop_random_worker(self, rng):
        """Remove a random worker from `workers` and return it. Its process keeps running."""
        return self.workers.pop(rng.randrange(len(self.workers)))

    def stop_workers(self, before_last_stop):
        """Stop all workers gracefully, and call `before_last_stop` when one is left.

        The last worker owns all partitions when it stops, so no rebalance interferes with their final checkpoints.
        """
        while len(self.workers) > 1:
            self.workers.pop().stop()
        self.wait_until_stable()
        before_last_stop()
        self.workers.pop().stop()

    def wait_until_stable(self):
        """Wait until every worker is ready and all partitions are assigned."""
        wait_until(self._is_stable, _REBALANCE_TIMEOUT_S, describe_failure=lambda: join_log_tails(self.workers))

    def _is_stable(self):
        if not all(worker.is_ready() for worker in self.workers):
            return False
        return sum(worker.count_partitions() for worker in self.workers) == self._deployment.partition_count

    def assert_all_running(self):
        exited_workers = [worker for worker in self.workers if worker.process.poll() is not None]
        assert not exited_workers, join_log_tails(exited_workers)

    def set_trigger(self, worker, injection_point, signal_number):
        """Make `worker` send itself `signal_number` when it next reaches `injection_point`."""
        self._get_trigger_path(worker, injection_point).write_text(signal_number.name)

    def clear_trigger(self, worker, injection_point):
        self._get_trigger_path(worker, injection_point).unlink()

    def _get_trigger_path(self, worker, injection_point):
        return self._deployment.directory / f"{worker.process.pid}.{injection_point}"
