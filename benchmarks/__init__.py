"""Speed and accuracy benchmarks, which write the tables in docs/."""
