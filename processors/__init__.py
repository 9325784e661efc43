"""Stateful logic with no I/O, threads or clock: a batch in, records out, snapshot and restore."""
