"""Every rule about meters in which files and DataFrames differ from topics.

- `spacing` and `conversion`: a file is read in full before it is processed, so each meter's spacing is measured. Slow
  power becomes energy and fast energy becomes power without an `interval_s`, which a record has to state.
- `batching`: the rows that are rejected before they reach the processor.
- `source_overlap`: where a meter has both power and intervals, power takes precedence where both cover a time. On a
  topic both sources are published, and the regional totals count the source that arrived first.
"""
