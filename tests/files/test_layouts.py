"""Finding the table in text."""

import io
import random

import pytest

from piazzi.data.files import read
from piazzi.errors import DataError

XY = {"x": [1, 2, 3], "y": [2.5, 3.5, 4.75]}
ROWS = "1,2.5\n2,3.5\n3,4.75\n"
LABELLED = "name,y\na,1.5\nb,2.5\nc,3.5\n"


def columns(content, **options):
    return read(io.BytesIO(content.encode()), **options).to_dict(as_series=False)


SAME_TABLE = {
    "clean": "x,y\n" + ROWS,
    "no header": ROWS,
    "title, no header": "Run seven\n\n" + ROWS,
    "count above, no header": "3\n" + ROWS,
    "comments, no header": "# made by hand\n# on a Monday\n" + ROWS,
    "settings, no header": "Gain: 5\nPoints: 3\n" + ROWS,
    "semicolons": "x;y\n1;2,5\n2;3,5\n3;4,75\n",
    "semicolons, no header": "1;2,5\n2;3,5\n3;4,75\n",
    "tabs and decimal commas": "x\ty\n1\t2,5\n2\t3,5\n3\t4,75\n",
    "spaces and decimal commas": "x y\n1 2,5\n2 3,5\n3 4,75\n",
    "quoted decimal commas": 'x,y\n1,"2,5"\n2,"3,5"\n3,"4,75"\n',
    "aligned": "   x      y\n   1    2.5\n   2    3.5\n   3   4.75\n",
    "tabs for alignment": "x\t\ty\n1\t\t2.5\n2\t\t3.5\n3\t\t4.75\n",
    "tabs and spaces": "x y\n1\t2.5\n2 3.5\n3 \t4.75\n",
    "padded": "x , y \n 1 , 2.5 \n2 , 3.5\n3 , 4.75\n",
    "padded quotes": '"x", "y"\n"1", "2.5"\n"2", "3.5"\n"3", "4.75"\n',
    "markdown": "| x | y |\n|---|---:|\n| 1 | 2.5 |\n| 2 | 3.5 |\n| 3 | 4.75 |\n",
    "code fence": "```csv\nx,y\n" + ROWS + "```\n",
    "psql": " x |  y\n---+------\n 1 |  2.5\n 2 |  3.5\n 3 | 4.75\n(3 rows)\n",
    "underlined": "x    y\n---  ----\n1    2.5\n2    3.5\n3    4.75\n",
    "sep line": "sep=;\nx;y\n1;2.5\n2;3.5\n3;4.75\n",
    "old Mac": "x,y\r1,2.5\r2,3.5\r3,4.75\r",
    "doubled returns": "x,y\r\r\n1,2.5\r\r\n2,3.5\r\r\n3,4.75\r\r\n",
    "end-of-file mark": "x,y\r\n1,2.5\r\n2,3.5\r\n3,4.75\r\n\x1a",
    "names in a comment": "# from the logger\n# x,y\n" + ROWS,
    "names in a spaced comment": "% x y\n1 2.5\n2 3.5\n3 4.75\n",
    "spaced names over commas": "# x y\n" + ROWS,
    "spaced names over tabs": "# x y\n1\t2.5\n2\t3.5\n3\t4.75\n",
    "comment under the names": "x,y\n# first, a note\n" + ROWS,
    "settings": "Operator,Ann\nGain,5\nDate,2024-01-05\n\nx,y\n" + ROWS,
    "settings without a gap": "Gain,5\nOffset,0.5\nx,y\n" + ROWS,
    "long preamble": "".join(f"setting {k},{k}\n" for k in range(700)) + "\nx,y\n" + ROWS,
    "long remarks": "Some words of explanation\n" * 700 + "x,y\n" + ROWS,
    "padded title": "Results,\n,\nx,y\n" + ROWS,
    "date as title": "2024-01-05\nx,y\n" + ROWS,
    "section": "[Header]\nGain=5\n[Data]\nx,y\n" + ROWS,
    "marker under the names": "x,y\n-----\n" + ROWS,
    "units": "x,y\ns,mg/L\n" + ROWS,
    "bracketed units": "x,y\n[furlong],[-]\n" + ROWS,
    "dashes as units": "x,y\n-,-\n" + ROWS,
    "units in a comment": "# x y\n# s m\n1 2.5\n2 3.5\n3 4.75\n",
    "group names": "Inputs,Outputs\nx,y\n" + ROWS,
    "gaps": "\n\nx,y\n\n1,2.5\n,\n2,3.5\n  \n3,4.75\n\n,\n",
    "empty columns": ",x,,y,\n,1,,2.5,\n,2,,3.5,\n,3,,4.75,\n",
    "trailing separator on rows": "x,y\n1,2.5,\n2,3.5,\n3,4.75,\n",
    "comment among rows": "x,y\n1,2.5\n# lamp changed\n#9,9\n2,3.5\n3,4.75\n",
    "repeated header": "x,y\n1,2.5\nx,y\n2,3.5\n\nx,y\n3,4.75\n",
    "total": "x,y\n" + ROWS + "Total,10.75\n",
    "unlabelled total": "x,y\n" + ROWS + ",10.75\n",
    "statistics": "x,y\n" + ROWS + "\nMean,3.58\nSD,1.1\nn,3\n",
    "closing words": "x,y\n" + ROWS + "End of data\n",
    "source": "x,y\n" + ROWS + "\nSource: the lab, 2024\nAll rights reserved\n",
    "settings below": "x,y\n" + ROWS + "\nGain,5\nOffset,2\n",
    "second table": "x,y\n" + ROWS + "\nFit\nslope,intercept\n1.1,1.3\n",
    "small table first": "gain,offset\n1,0\n\nx,y\n" + ROWS,
    "label before the names": "Data:  x  y\n1 2.5\n2 3.5\n3 4.75\n",
    "logger": "TOA5,station\nx,y\ns,V\n,Avg\n" + ROWS,
    "field widths": "x\ty\n5n\t14n\n" + ROWS.replace(",", "\t"),
    "mark in a cell of its own": "#\tx\ty\n" + ROWS.replace(",", "\t"),
    "comma and space among decimal commas": "##TITLE= a\n1,0, 2,5\n2,0, 3,5\n3,0, 4,75\n",
    "settings with spaces over tabs": "Lamp:  on (1/2/2020 3:04 PM)\n" + ROWS.replace(",", "\t"),
    "settings like rows": "Owner\tAnn\nUnit\tnm\nMode\tfast\nFirst\t1\nLast\t3\nDATA\n" + ROWS.replace(",", "\t"),
    "names among comments": "# gain = 2\n#\n# x,    y\n#\n" + ROWS,
    "pandas index": ",x,y\n0,1,2.5\n1,2,3.5\n2,3,4.75\n",
    "R row names": '"x" "y"\n"1" 1 2.5\n"2" 2 3.5\n"3" 3 4.75\n',
    "printed frame": "   x     y\n0  1  2.50\n1  2  3.50\n2  3  4.75\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_messy_forms_give_the_clean_table(text):
    assert columns(text) == XY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5,6\n", {"x1": [1, 4], "x2": [2, 5], "y": [3, 6]}),
        ("1.5\n2.5\n", {"y": [1.5, 2.5]}),
        ("length\n1,5\n2,25\n", {"length": [1.5, 2.25]}),
        ("Time (s)\n1\n2\n", {"Time (s)": [1, 2]}),
        ("Time (s) Mass (g)\n1 2\n3 4\n", {"Time (s)": [1, 3], "Mass (g)": [2, 4]}),
        ("x^2,y\n1,2\n", {"x^2": [1], "y": [2]}),
        ("#,y\n1,2\n2,5\n", {"#": [1, 2], "y": [2, 5]}),
        ('"#","t","y","Event"\n1,0,5,\n2,9,6,\n', {"#": [1, 2], "t": [0, 9], "y": [5, 6], "Event": [None, None]}),
        ("#,t,y,Event\n1,0,5\n2,9,6\n", {"#": [1, 2], "t": [0, 9], "y": [5, 6], "Event": [None, None]}),
        ("#;t;Event\n7;0;\n3;9;\n", {"#": [7, 3], "t": [0, 9], "Event": [None, None]}),
        ("# t y\n1 0 5\n2 9 6\n", {"#": [1, 2], "t": [0, 9], "y": [5, 6]}),
        ("x,y,y,y_2,y\n1,2,3,4,5\n", {"x": [1], "y": [2], "y_3": [3], "y_2": [4], "y_4": [5]}),
        ("a\tb\tc\nBegin\n1\t2\t4\n5\t6\t7\n", {"a": [1, 5], "b": [2, 6], "c": [4, 7]}),
        ("t,u,v\ns,V,V\nclock,probe,probe\n1,2,4\n", {"t": [1], "u": [2], "v": [4]}),
        ("t,u,v\n,,fitted\n[d],[ppm],[ppm]\n1,2,4\n", {"t": [1], "u": [2], "v": [4]}),
        ("dose,y\ncontrol,1\nblank,2\nlow,4\n", {"dose": ["control", "blank", "low"], "y": [1, 2, 4]}),
        ("% yield,T\n1,2\n2,5\n", {"% yield": [1, 2], "T": [2, 5]}),
        ("nm,1,2\n400,0.5,0.6\n410,0.7,0.8\n", {"nm": [400, 410], "1": [0.5, 0.7], "2": [0.6, 0.8]}),
        ("land,2019,2020\na,5,6\nb,7,9\n", {"land": ["a", "b"], "2019": [5, 7], "2020": [6, 9]}),
        ("a,b\nup,down\nleft,right\n", {"a": ["up", "left"], "b": ["down", "right"]}),
        ("name,y\na,NA\nb,2\nc,\n", {"name": ["a", "b", "c"], "y": [None, 2, None]}),
        ("x,y\nNA,NA\n1,2\n-,-\n", {"x": [None, 1, None], "y": [None, 2, None]}),
        ("name,y\nAnn,1\nMax,2\n", {"name": ["Ann", "Max"], "y": [1, 2]}),
        ("g,y\nMen,1\nTotal,2\nMen,3\nTotal,4\n", {"g": ["Men", "Total"] * 2, "y": [1, 2, 3, 4]}),
        ("firm,y\nBP,10\nShell,20\nTotal,12\n", {"firm": ["BP", "Shell", "Total"], "y": [10, 20, 12]}),
        (LABELLED + "Total,7.5\n", {"name": ["a", "b", "c"], "y": [1.5, 2.5, 3.5]}),
        ("g,y\na,1\na,2\nSubtotal,3\nb,4\nSubtotal,4\nTotal,7\n", {"g": ["a", "a", "b"], "y": [1, 2, 4]}),
        ("g,y\nlow,1\nmean,2\n", {"g": ["low", "mean"], "y": [1, 2]}),
        ("colour,y\n#ff0000,1\n#00ff00,2\n", {"colour": ["#ff0000", "#00ff00"], "y": [1, 2]}),
        ('y,pipe\n1,5" long\n2,6" long\n', {"y": [1, 2], "pipe": ['5" long', '6" long']}),
        ('y,t\n1,5" x\n2,"a, b"\n3,c\n', {"y": [1, 2, 3], "t": ['5" x', "a, b", "c"]}),
        ('y,t\n1,"a\nb"\n2,"say ""hi"""\n', {"y": [1, 2], "t": ["a\nb", 'say "hi"']}),
        ('"Mass\n(g)",y\n1,2\n', {"Mass (g)": [1], "y": [2]}),
        ("city        y\nNew York    1\nRome        2\n", {"city": ["New York", "Rome"], "y": [1, 2]}),
        (
            "a    b    c\n1    2    3\n4         6\n7    8    9\n",
            {"a": [1, 4, 7], "b": [2, None, 8], "c": [3, 6, 9]},
        ),
    ],
)
def test_tables_that_resemble_other_things(text, expected):
    assert columns(text) == expected


def test_a_date_and_its_time_stay_together_between_spaces():
    table = columns("when y\n2024-01-05 10:30:00 1\n2024-01-05 11:30:00 2\n")
    assert [when.hour for when in table["when"]] == [10, 11]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n2,oops\n3,4\n", r"'y' holds numbers, but has 'oops' in row 2 \(line 3\)"),
        ("x,y\noops,2\n2,3\n3,4\n", r"'oops' in row 1 \(line 2\)"),
        ("x,y\n1,2\n2,3\noops,4\n", r"'oops' in row 3"),
        ("x,y\n1,2\n2,3\nbad,worse\n", r"'bad' in row 3"),
        ("x,y\n1,2\nbad,worse\n" + ROWS * 9, r"'bad' in row 2"),
        ("x,y\nERR,ERR\n" + ROWS, r"'ERR' in row 1"),
        ("x,y\n" + ROWS + "Lamp off\n4,5\n5,6\n", r"'Lamp off' in row 4"),
        ("y\n1\n2\noops\n", r"'oops' in row 3"),
        ("y\n1\noops\n2\n3\n4\n5\n6\n", r"'oops' in row 2"),
        (LABELLED + "d,oops\n", r"'oops' in row 4"),
        (LABELLED + "\nd,oops\n" + "e,5\n" * 20, r"'oops' in row 4"),
        ("name,y\ns1,oops\ns2,2\ns3,3\n", r"'oops' in row 1"),
        ("x,y\n" + ROWS + "4;5\n", r"'4;5' in row 4"),
        ('t,y\n"a\nb",1\n\nc,2\nd,oops\n', r"row 3 \(line 6\)"),
        ("x,y\n" + ROWS * 2 + "4,5,5\n", "Line 8 .* more cells"),
        ("x,y\n1,2,5\n2,3,5\n", "Line 2 .* more cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n10 11 12\n", "Line 3 .* fewer cells"),
        ("x,y\n", "no rows"),
        ("\n \n", "no rows"),
        ("", "empty"),
        ("<html><table></table></html>", "web page"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(DataError, match=message):
        columns(text)


@pytest.mark.parametrize("repeats", [1, 400])
def test_a_remark_after_the_last_value_moves_nothing(repeats):
    rows = "  1.5   20   7\n" * 4 * repeats + "  2.5   30   8   revised\n"
    assert columns("    a    b   c\n" + rows, columns=["b", "c"]) == {
        "b": [20] * 4 * repeats + [30],
        "c": [7] * 4 * repeats + [8],
    }


def test_lines_with_only_a_time_do_not_hide_the_separator():
    rows = "".join(f"0:0{k}:00;25,1;0,{k}5\n" for k in range(4)) + "0:00:00\n" * 700
    assert columns("Read;OD\n\nTime;T;B7\n" + rows)["B7"] == [0.05, 0.15, 0.25, 0.35, *[None] * 700]


@pytest.mark.parametrize("seed", range(80))
def test_missing_cells_and_gaps_cost_no_row_and_no_name(seed):
    rng = random.Random(seed)
    kinds = {
        "n": lambda k: str(rng.randint(0, 30)),
        "day": lambda k: f"2024-01-{k % 28 + 1:02}",
        "A1": lambda k: f"S{k}",
        "OD 600": lambda k: rng.choice(["control", "drug B 10 mg", "New York"]),
    }
    names = rng.sample(list(kinds), rng.randint(1, 4))
    names.insert(rng.randint(0, len(names)), "T")
    kinds["T"] = lambda k: f"{rng.gauss(5, 9):.2f}"
    rows = [[kinds[name](k) for name in names] for k in range(rng.choice([6, 20, 130, 400]))]
    sparse = rng.randrange(len(names))
    for row in rows[: rng.choice([1, 2, 2 * len(rows) // 3])]:
        row[sparse] = rng.choice(["", "NA"])
    mark = rng.choice(",;\t")
    lines = [mark.join(row) for row in rows]
    lines.insert(rng.randrange(len(lines)), "")
    table = columns("\n".join([rng.choice(["", "My results"]), mark.join(names), *lines]), text=names)
    assert table == {
        name: [row[c] if row[c] not in ("", "NA") else None for row in rows] for c, name in enumerate(names)
    }


def test_faults_in_other_columns_block_nothing():
    text = 'x,y,z,z,day,n\n1,2,3,4,01/02/2024,"1,234"\n2,5,oops,6,02/03/2024,"2,345"\n'
    assert columns(text, columns=["y", "x"]) == {"y": [2, 5], "x": [1, 2]}


def test_header_row_reads_a_later_table():
    text = "x,y\n" + ROWS + "\na,b\n7,8\n9,10\n"
    assert columns(text, header_row=6) == {"a": [7, 9], "b": [8, 10]}


def test_options_override_what_would_be_found():
    assert columns("10,20\n1,2\n", header_row=1) == {"10": [1], "20": [2]}
    assert columns("a,1\nb,2\n", header_row=0) == {"x": ["a", "b"], "y": [1, 2]}
    assert columns("x:y\n1:20\n", separator=":") == {"x": [1], "y": [20]}
    assert columns("1,5\n2,5\n", decimal=",") == {"y": [1.5, 2.5]}


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"header_row": -1},
        {"encoding": "hex"},
        {"encoding": "nonesuch"},
        {"day_first": "y"},
        {"table": 0},
        {"table": "first"},
        {"clock": "h"},
        {"missing": [None]},
        {"year_first": True, "day_first": True},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(DataError):
        read(io.BytesIO(b"t,y\n1,2\n3,4\n"), **options)


def test_a_header_that_names_few_columns_is_kept():
    table = read(io.BytesIO(b"x,y,,,\n1,2,3,4,5\n2,4,5,6,7\n3,6,1,2,3\n"))
    assert (table["x"].to_list(), table["y"].to_list(), table.width) == ([1, 2, 3], [2, 4, 6], 5)


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("# ColumnLabels: energy rate gain\n#\n", ["energy", "rate", "gain"]),
        ("year\tindex\tchange\n\t2015=100\tin (%)\n", ["year", "index", "change"]),
        ("400\t450\tprotein\n", ["400", "450", "protein"]),
    ],
)
def test_names_with_a_key_with_units_or_with_numbers(heading, names):
    table = columns(heading + "".join(f"{k}.5\t{2 * k}.5\t{3 * k}.5\n" for k in range(5)))
    assert {name: len(cells) for name, cells in table.items()} == dict.fromkeys(names, 5)


def test_a_code_in_the_first_row_does_not_make_it_the_header_under_commented_names():
    text = "#hh wind wave temp\n#hr m/s m degC\n10 5.5 MM 11.5\n" + "".join(
        f"1{k} 4.{k} 1.{k} 12.0\n" for k in range(1, 6)
    )
    assert columns(text, missing=["MM"])["wave"] == [None, 1.1, 1.2, 1.3, 1.4, 1.5]


def test_stacked_tables_match_repeated_names_by_the_group_above_them():
    def table(first, second, shift):
        rows = "".join(f"{x},{x + shift},0.1,{x + 10 - shift},0.2\n" for x in (1, 2, 3))
        return f",{first},,{second},\ndose,mean,sd,mean,sd\n{rows}\n\n"

    text = table("Control", "Drug", 0) + table("Drug", "Control", 10) + table("Control", "Other", 5)
    stacked = read(io.BytesIO(text.encode()), table="all")
    assert stacked["table"].to_list() == [1, 1, 1, 2, 2, 2]
    assert stacked["mean"].to_list() == [1, 2, 3] * 2 and stacked["mean_2"].to_list() == [11, 12, 13] * 2
