"""Which of a file's tables a model is given."""

from collections.abc import Callable, Collection
from functools import cache
from itertools import islice

from piazzi.data.tables import FileTable, Table
from piazzi.errors import FormulaError
from piazzi.formula.hidden import original
from piazzi.formula.names import find_column

_QUICK_BYTES = 2 << 20  # In a larger file, the search for a better table ends at a long one that serves.
_MOST_TABLES_TRIED, _MOST_TABLES_NAMED = 50, 3


def choose_table(table: Table, columns_used: Callable[[tuple[str, ...]], Collection[str]]) -> Table:
    """The first table of a file that has a model's columns. Other data is given back.

    `columns_used` gives the columns that the model takes from some names, or raises FormulaError.
    A name that one table lacks would pass for a parameter, so a later table that has more of the names wins.
    """
    if not isinstance(table, FileTable):
        return table

    @cache
    def used_from(names: tuple[str, ...]) -> set[str]:
        try:
            return set(columns_used(names))
        except FormulaError:
            return set()

    best, most, contents = table, set[str](), table.file.files[0]
    for number, block in contents:
        for stacked in ("", *block.stacked()) if table.file.options.table in (None, "all", number) else ():
            candidate = table.at(number, stacked)
            used = used_from(candidate.names)
            # A model that takes columns by position suits any table, and so gets the one that `pz.read` gives.
            is_main = (number, stacked) == (table.file.number, "") and not (used <= most and block.about.has_header)
            if used > most or (used and is_main):
                best, most = candidate, used
        if most and (number >= _MOST_TABLES_TRIED or (block.about.is_long and contents.source.size > _QUICK_BYTES)):
            break
    if not most and table.file.options.table is None and (others := _others(table, ())):
        try:
            columns_used(table.names)
        except FormulaError as error:
            error.remedy += f" The file also has {others}; pz.tables (piazzi tables) lists their columns."
            raise
    return best


def table_with(table: Table, columns: Collection[str]) -> Table:
    """The first table of a file that has these columns."""
    return choose_table(table, lambda names: [find_column(name, names) for name in columns])


def other_tables(table: Table, columns: Collection[str]) -> tuple[str, str] | None:
    """In words, the table that was taken unasked and the others that have these columns too, if any do."""
    if not isinstance(table, FileTable) or table.file.options.table not in (None, "all"):
        return None
    is_stack = table.file.options.table == "all"  # It leaves out a table whose other columns differ.
    if not (others := _others(table, {*columns} - {*table.names[len(table.file.keys) :]})):
        return None
    return f"{'the stack from ' * is_stack}{next(table.file.parts())}", others


def _others(table: FileTable, columns: Collection[str]) -> str:
    """The first few tables that have these columns and are not read, in words."""
    from piazzi.data.files.table import Part

    columns = {table.file.keys.get(name, name) for name in map(original, columns)}
    read = {(part.file, part.number) for part in table.file.parts()}
    parts = (Part(file, *entry) for file in table.file.files for entry in file if (file, entry[0]) not in read)
    alike = (part for part in parts if {*part.block.about.keys.values(), *part.block.stacked()}.issuperset(columns))
    of_file = " of {0.file.source.label}" if len(table.file.files) > 1 else ""
    found = [f"{part}{of_file.format(part)}" for part in islice(alike, _MOST_TABLES_NAMED + 1)]
    return ", ".join(found[:_MOST_TABLES_NAMED]) + " and more" * (len(found) > _MOST_TABLES_NAMED)
