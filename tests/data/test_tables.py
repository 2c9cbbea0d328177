import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringwood import InputError
from ringwood.config.data import DataConfig
from ringwood.data.files import Source, placed

CLEAN = [{"text": 'a, "b"\nc; é', "label": "007"}, {"text": "猫", "label": "NA"}]
BODY = '"a, ""b""\nc; é",007\n猫,NA'


def read(path, **settings):
    settings = DataConfig(train=path, **settings)
    values = []
    for record in Source("data.train", settings.train, settings).records():
        with placed(record):
            values.append(record.value)
    return values


@pytest.mark.parametrize(
    "text",
    [
        f"text,label\n{BODY}",
        f"\ufefftext,label\n{BODY}\n".replace("\n", "\r\n"),
        f"Tickets of May,\n\n,\n text , label\n{BODY}\n,\n\n",
        f"text,label,,\n{BODY},,\ntext,label,,\n",
        'sep=;\ntext;label\n"a, ""b""\nc; é";007\n猫;NA',
        'Tickets, May\ntext;label\n"a, ""b""\nc; é";007\n猫;NA',
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read(tmp_path / "a.csv") == CLEAN


@given(
    st.lists(
        st.tuples(st.text('ab,;\t|"\n é', min_size=1).map("x{}".format), st.text("01N", min_size=1)),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_whatever_a_spreadsheet_writes_reads_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / ("a.tsv" if delimiter == "\t" else "a.csv")
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "label"), *rows])
    assert [tuple(record.values()) for record in read(path)] == rows


def test_a_tsv_that_was_saved_with_commas(tmp_path):
    (tmp_path / "a.tsv").write_text(f"text,label\n{BODY}")
    assert read(tmp_path / "a.tsv") == CLEAN


def test_a_tsv_whose_quotes_are_text(tmp_path):
    (tmp_path / "a.tsv").write_text('a\t"open\nb\tplain\nc\tclosed"\n')
    assert [each["1"] for each in read(tmp_path / "a.tsv", header=False)] == ['"open', "plain", 'closed"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\nok,a\nyes, please,b\n", "line 3: 3 cells under 2 headings"),
        ('text,label\n"open,a\nok,b\n', "line 2: a quote is not closed"),
        ("text,label,Text\na,b,c\n", "two columns are headed `text`"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Tickets"], [], ["text", "label"], *(list(each.values()) for each in CLEAN), [12, 3.0]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [*CLEAN, {"text": "12", "label": "3"}]
    book.create_sheet("More").append(["text"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"`data\.sheet` to one of its sheets: Sheet, More"):
        read(tmp_path / "a.xlsx")
    assert len(read(tmp_path / "a.xlsx", sheet="Sheet")) == 3


def test_a_long_cell_is_read_and_the_callers_limit_stays(tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label\n{'a' * 200_000},b\n")
    assert len(read(tmp_path / "a.csv")[0]["text"]) == 200_000
    assert csv.field_size_limit() == 131_072
