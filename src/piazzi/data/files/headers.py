"""Finding the column names among the rows above a table's data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from piazzi.data.files.blocks import clean_name
from piazzi.data.files.dialects import PHRASES, WORDS, Dialect, occupied_spans
from piazzi.data.files.rows import SETTING, Row, RowPattern
from piazzi.data.files.spelling import ANNOTATION, VALUES, kind_of_cell

_WORD_ENDING = r"(?:al)?i[sz](?:ed|ation)|a?tion|ature|ment|ance|ence|ing|ity"
_COMMENT_MARK = r"^\s*(?:#L |#+|//|%+|!|;)\s*(?i:(?:col(?:umn)?(?:s|[ _]?(?:labels|names))|fields)\s*[:=])?"
_WORDS_WITH_UNITS = Dialect(token=r'"[^"]*"|\S+(?: ?(?:\([^)]*\)|\[[^\]]*\]|/ \S+))?')


class Header(NamedTuple):
    """Names and units by column, empty where there is none, and the rows that they were read from."""

    names: list[str]
    rows: Sequence[Row]
    units: Sequence[str] = ()


def find_header(above: Sequence[Row], shape: RowPattern, dialect: Dialect) -> Header | None:
    """The header among the rows above data of this shape.

    It is the lowest row that names the columns, unless that row annotates one above it or is flawed data.
    """
    rows = [row for row in above if not row.is_empty]
    plain = [row for row in rows if not row.is_comment]
    if plain and _is_names(plain[-1], shape, dialect):
        rows = rows[: rows.index(plain[-1]) + 1]  # Comments may follow the names.
    while len(rows) > 1 and _is_data(rows[-1], rows[-4:-1], shape):
        rows.pop()
    end = len(rows) - (len(rows) > 1 and _is_subtitle(rows[-1], rows[:-1], shape))
    for top in range(max(0, end - 3), end):
        row, under = rows[top], rows[top + 1 : end]
        if under and not _are_annotations(under, row, shape, dialect):
            continue
        # A first line may name only a few columns, as x,y,, does above scratch columns.
        is_first = len(above) == 1 and not (dialect.token or row.is_comment or row.is_data or row.is_setting)
        if _is_names(row, shape, dialect) or (is_first and len(row.cells) >= shape.width and len(row.filled) > 1):
            names = names_in(row, shape, dialect)
            for upper in rows[max(0, top - 1) : top]:
                if upper.last_line + 1 == row.line and len(upper.filled) > 1 and upper.start >= shape.start:
                    # Under a cell that was merged with the one above, the name is in the upper row.
                    names = [name or upper.cell(c) * (not upper.is_data) for c, name in enumerate(names)]
            return Header(names, rows[top:], names_in(under[0], shape, dialect) if under else ())
    return _by_position(rows[-3:], shape, dialect) if dialect.token else None


def _is_subtitle(row: Row, above: Sequence[Row], shape: RowPattern) -> bool:
    """Whether a line such as "Control" or "Begin data" stands between the names and the values."""
    if len(row.filled) > 1 or not shape.words_in(row) or above[-1].is_data or len(above[-1].filled) < shape.width:
        return False
    # Over two columns, every setting looks like a header.
    pairs = [
        r for r in above if len(r.filled) > 1 and not (r.is_comment or re.fullmatch(ANNOTATION, r.filled[-1][:40]))
    ]
    is_label = row.start == shape.start and not re.fullmatch(ANNOTATION, row.filled[0][:40])
    return shape.width > 2 or (shape.width == 2 and is_label and len(pairs) < 2 and not above[-1].is_setting)


def names_in(row: Row, shape: RowPattern, dialect: Dialect) -> list[str]:
    """The names that a row would give; none if it cannot be matched to the columns."""
    if dialect.token or (len(row.filled) == 1 < shape.width - 2 and "  " in row.filled[0]):
        names = _spaced_names(row, shape, dialect)
    elif row.is_comment and row.text.startswith(row.cells[0]):
        names = _names_in_comment(row, shape, dialect)
    else:
        names = ["", *row.cells] if _lacks_row_names(row.cells, row, shape) else row.cells
    return [clean_name(name) for name in names]


def _spaced_names(row: Row, shape: RowPattern, dialect: Dialect) -> list[str]:
    text = row.text if dialect.token else row.filled[0]
    text = re.sub(r",\s*", "  ", re.sub(_COMMENT_MARK, "", text)) if row.is_comment else text
    splits = [way.split(text) for way in (WORDS, PHRASES, _WORDS_WITH_UNITS, Dialect("\t"))]
    if splits[0][0].endswith(":") and not row.is_comment:
        splits = [splits[0][1:]]  # As in "Data: y x".
    elif row.cells[0] == "#" and shape.steps() <= {1}:
        splits += [["#", *split] for split in splits]
    elif not row.is_comment and _lacks_row_names(splits[0], row, shape):
        splits.append(["", *splits[0]])
    # Remarks after the last value may have no name.
    counts = [shape.width] if len(shape.values) < 2 or shape.opens_with_labels else [shape.width, max(shape.values) + 1]
    return next((split for count in counts for split in splits if len(split) == count), [])


def _names_in_comment(row: Row, shape: RowPattern, dialect: Dialect) -> list[str]:
    """The first cell may be a name itself, as "#" and "% yield" are, or hold a mark before the first name."""
    first, *rest = row.cells
    bare = re.sub(_COMMENT_MARK, "", first)
    if not bare:
        is_extra = row.extent == 1 + max(len(other.cells) for other in shape.rows)
        return rest if is_extra and (dialect.separator == "\t" or shape.steps() - {1}) else row.cells
    if len(row.filled) < shape.width - 1 or (shape.width == 1 and " " in bare):
        return []
    is_name = not bare[0].isalnum() or bare.startswith("of ") or (first[0] == "%" and row.line == 1 and bool(rest))
    return row.cells if is_name else [bare, *rest]


def _lacks_row_names(names: Sequence[str], row: Row, shape: RowPattern) -> bool:
    """R and pandas print a label before each row, and no name above the labels."""
    if not 1 < len(names) == shape.width - 1:
        return False
    top, labels = shape.rows[0], {other.cell(0) for other in shape.rows}
    is_quoted = all(other.text.startswith('"') for other in (row, *shape.rows[:5]))
    is_indented = (first := re.match(r"\s*\S+ ", top.text)) is not None and row.text[: first.end()].isspace()
    is_index = len(labels) == len(shape.rows) if 0 in shape.labels else top.cell(0) == "1" and shape.steps() == {1}
    is_bare = (row.line, top.line) == (1, 2) and "," not in row.text and all(r.extent > len(names) for r in shape.rows)
    return is_quoted or is_indented or (is_index and is_bare)


def _covers(names: Sequence[str], shape: RowPattern) -> bool:
    """Whether most columns of values get a name. The first may be an index, which often has none."""
    columns = shape.values or range(shape.width)
    named = sum(column < len(names) and bool(names[column]) for column in columns)
    return 2 * named + (len(names) > 1 and not names[0] and 0 in columns) > len(columns)


def _is_names(row: Row, shape: RowPattern, dialect: Dialect) -> bool:
    names = names_in(row, shape, dialect)
    if not _covers(names, shape):
        return False
    first, *others = filter(None, names)
    if row.is_comment and SETTING.match(re.sub(_COMMENT_MARK, "", row.text)):
        return False
    if first.endswith((":", "=")) and not (others and others[0].endswith(first[-1])):
        return False
    if any(kind_of_cell(name) in VALUES for name in names):
        has_words = shape.words_in(row) > 0 and len(names) >= shape.width
        return not row.is_comment and (has_words or row.heads(shape.rows))
    return row.is_comment or not shape.values or shape.words_in(row) > 0


def annotates(row: Row, upper: Row, shape: RowPattern, dialect: Dialect, between: int = 0) -> bool:
    """Whether a row gives units or the like for the names above it, with so many lines between."""
    is_apart = row.line - upper.last_line - between > max(1, shape.rows[0].line - row.last_line)
    if is_apart or upper.is_comment > row.is_comment or upper.is_setting or len(upper.filled) < len(row.filled):
        return False
    cells = names_in(row, shape, dialect)
    filled = [cells[c] for c in shape.values if c < len(cells) and cells[c]] if cells else row.filled
    filled = [cell for cell in filled if cell != "1"]  # The unit of a pure number.
    if not filled or any(kind_of_cell(cell) in VALUES for cell in filled) or (row.is_data and len(row.words) < 2):
        return False
    units = sum(bool(re.fullmatch(ANNOTATION, cell[:40])) for cell in filled)
    # Units repeat where names do not. A lone letter, such as V, is as likely to be a name.
    repeats = len(set(filled)) < len(filled) and len(set(upper.filled)) == len(upper.filled)
    return (units > 0 and repeats) or (2 * units >= len(filled) and (units == len(filled) or max(map(len, filled)) > 1))


def _are_annotations(under: Sequence[Row], names: Row, shape: RowPattern, dialect: Dialect) -> bool:
    """Whether one or two rows say more about the names: units, and a logger's "Avg" or a few names' second lines."""
    first, last = under[0], under[-1]
    if not annotates(first, names, shape, dialect):
        return first is not last and not _is_names(first, shape, dialect) and annotates(last, names, shape, dialect, 1)
    is_setting = not shape.opens_with_labels and not re.fullmatch(f"{ANNOTATION}|", first.cell(shape.start))
    is_remark = shape.width > 2 or (len(last.filled) == 1 and annotates(last, first, shape, dialect))
    return first is last or (is_remark and not is_setting and not last.is_data and last.line == first.last_line + 1)


def _is_data(row: Row, above: Sequence[Row], shape: RowPattern) -> bool:
    """Whether a row is a first row of data that lacks values or has flaws, and not the names or a setting."""
    upper = above[-1]
    if row.is_comment or not shape.values or row.extent > max(shape.width, upper.extent):
        return False
    if row.is_series:
        return len(upper.words) >= shape.width - shape.start and not upper.is_setting
    if not shape.words_in(row):
        return not row.is_data and row.start >= shape.start and not all(map(re.compile("[-–—]+").fullmatch, row.filled))
    if any(row.cell(column) == upper.cell(column) in row.words for column in shape.values) and not upper.is_setting:
        return len(upper.cells) == len(row.cells) and (row.is_data or len(shape.values) == 1)
    spare = len(upper.filled) - len(row.filled)  # A comment names the columns only if it has as many cells.
    may_be_above = not upper.is_setting and (row.is_data and spare in (0, 1) if upper.is_comment else spare >= 0)
    if not may_be_above or len(row.cells) < min(2, shape.width):
        return False
    if row.is_data:
        is_among_settings = len(above) > 2 and len({other.cell(0) for other in above if len(other.filled) > 1}) == 3
        return not is_among_settings and shape.values_in(row) > 0
    cells = [row.cell(column) for column in shape.values]
    masked = {(c, re.sub("[0-9]+", "0", other.cell(c))) for c in shape.labels for other in shape.rows}
    is_labelled = any((c, re.sub("[0-9]+", "0", row.cell(c))) in masked for c in shape.labels if row.cell(c))
    is_labelled |= any(re.fullmatch(r"ND|BDL|BLO?Q|n\.d\.", cell) for cell in cells)  # Not detected.
    return is_labelled or (len(cells) > 1 == len(set(cells)) and not re.fullmatch(ANNOTATION, cells[0][:40]))


def _by_position(rows: Sequence[Row], shape: RowPattern, dialect: Dialect) -> Header | None:
    """Names that stand over aligned columns, on one line or several."""
    spans = dialect.spans or occupied_spans([row.text for row in shape.rows if row.extent == shape.width], WORDS.token)
    names, used = [""] * shape.width, list[Row]()
    for row in reversed(rows) if len(spans) == shape.width else ():
        text = re.sub(_COMMENT_MARK, lambda mark: " " * len(mark[0]), row.text)
        phrases = list(re.finditer(PHRASES.token, text))
        columns = [
            max(range(shape.width), key=lambda c: min(spans[c][1], end) - max(spans[c][0], start))
            for start, end in (phrase.span() for phrase in phrases[: shape.width + 1])
        ]
        if not 1 < len(set(columns)) == len(phrases) or row.is_setting or (used and row.line + 1 != used[0].line):
            break
        used.insert(0, row)
        for column, phrase in zip(columns, phrases, strict=True):
            is_broken = phrase[0].endswith("-") or re.fullmatch(_WORD_ENDING, names[column])
            names[column] = clean_name(phrase[0] + ("" if is_broken else " ") + names[column])
    return Header(names, used) if used and _covers(names, shape) else None
