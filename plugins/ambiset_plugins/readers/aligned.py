"""Text whose cells are separated or aligned by spaces."""

import re
from itertools import pairwise
from statistics import mode

import numpy as np

from ambiset import FileOptions, require_memory

_TOKEN_PATTERN = re.compile(r'"[^"]*"|\S+')
_NUMBER_PATTERN = re.compile(r"(?<!\S)[-+]?\d*[.,]?\d+([eE][-+]?\d+)?(?!\S)")
_RULE_PATTERN = re.compile(r"[-=\s]*")
_MAX_TITLE_LINES = 5


def is_aligned(head: str) -> bool:
    """Return whether the first lines of a file hold numbers between spaces, and no separator."""
    lines = [
        line.strip()
        for line in head.replace("\xa0", " ").splitlines()
        if not _RULE_PATTERN.fullmatch(line)
    ]
    lines = lines[:-1] if len(lines) > 2 else lines  # the last may be cut short
    body = lines[len(lines) // 2 :]
    if not body or not all(" " in line for line in lines[1:] or lines):
        return False
    # A comma between digits is a decimal mark, unless the header has commas too.
    separator = r"[;\t|,]" if "," in lines[0] else r"[;\t|]|(?<!\d),|,(?!\d)"
    return (
        " " in lines[0]
        and not all(re.search(separator, line) for line in body)
        and 2 * sum(bool(_NUMBER_PATTERN.search(line)) for line in body) > len(body)
    )


def split_aligned(text: str, options: FileOptions) -> list[list[str]]:
    """Split each line at runs of spaces or, if that gives ragged rows, at fixed positions."""
    lines = [
        "" if _RULE_PATTERN.fullmatch(line) else line
        for line in text.replace("\xa0", " ").expandtabs().split("\n")
    ]
    rows = [[token.strip('"') for token in _TOKEN_PATTERN.findall(line)] for line in lines]
    start = options.header_row - 1 if options.header_row else _skip_title(lines)
    lengths = [len(row) for row in rows[start:] if row]
    if not lengths:
        return rows
    usual_length = len(options.column_names or ()) or mode(lengths[1:] or lengths)
    is_regular = set(lengths[1:]) <= {usual_length}
    if is_regular and lengths[0] == usual_length:
        return [[] for _ in range(start)] + rows[start:]
    fixed_rows = _split_fixed_width(lines[start:], len(options.column_names or ()))
    if fixed_rows is not None:
        return [[] for _ in range(start)] + fixed_rows
    if is_regular and lengths[0] == usual_length - 1 and not options.column_names:
        rows[start].insert(0, "")  # R's write.table has no heading above the row names
        return [[] for _ in range(start)] + rows[start:]
    number = next(
        n for n, row in enumerate(rows[start:], start + 1) if row and len(row) != usual_length
    )
    raise ValueError(
        f"line {number} has {len(rows[number - 1])} cells, not {usual_length}, and the columns are "
        "not aligned: quote cells that hold spaces, and write NA for missing ones"
    )


def _skip_title(lines: list[str]) -> int:
    """Return the index of the first line below any comments, and any title with a blank below."""
    start = next((i for i, line in enumerate(lines) if line and not line.startswith("#")), 0)
    head = lines[start : start + _MAX_TITLE_LINES]
    if "" in head:
        gap = start + head.index("")
        following = [line for line in lines[gap:] if line][:1]
        # Below a title comes a header; below a header come numbers.
        if following and not _NUMBER_PATTERN.search(following[0]):
            return lines.index(following[0], gap)
    return start


def _split_fixed_width(lines: list[str], column_count: int) -> list[list[str]] | None:
    """Split at the positions that are blank in every line. Return None if they are not aligned.

    `column_count` is 0 if it is not known.
    """
    lines = [line for line in lines if line]
    width = max(map(len, lines))
    require_memory(6.0 * width * len(lines), "reading aligned text", "save it as CSV")
    is_filled = np.array(lines, dtype=f"U{width}").view(np.uint32).reshape(-1, width) > ord(" ")
    edges = np.flatnonzero(np.diff(is_filled.any(axis=0), prepend=False, append=False))
    spans = edges.reshape(-1, 2).tolist()
    # A span with no heading or no cell is one word of a longer cell: join its nearer neighbor.
    index = 0
    while index < len(spans) > 1:
        block = is_filled[:, slice(*spans[index])]
        if (block[0].any() or index == 0) and block[1:].any():
            index += 1
            continue
        gaps = [np.inf, *(right[0] - left[1] for left, right in pairwise(spans)), np.inf]
        index -= gaps[index] <= gaps[index + 1]
        spans[index : index + 2] = [[spans[index][0], spans[index + 1][1]]]
    while 0 < column_count < len(spans):
        index = int(np.argmin([right[0] - left[1] for left, right in pairwise(spans)]))
        spans[index : index + 2] = [[spans[index][0], spans[index + 1][1]]]
    rows = [[line[start:end].strip().strip('"') for start, end in spans] for line in lines]
    has_merged_cells = any(
        len(_NUMBER_PATTERN.findall(cell)) > 1 or "  " in cell for row in rows[1:] for cell in row
    )
    return None if len(spans) < 2 or has_merged_cells else rows
