"""Markdown tables with aligned columns, for the terminal and the documentation."""

from collections.abc import Sequence


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as a table with left-aligned cells. The first row is the header."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body_rows = rows
    separator = ["-" * width for width in column_widths]
    lines = []
    for row in (header, separator, *body_rows):
        cells = [cell.ljust(width) for cell, width in zip(row, column_widths, strict=True)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
