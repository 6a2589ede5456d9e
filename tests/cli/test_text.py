from fedsched.cli.display.output import columns
from fedsched.cli.display.text import printable


def test_nothing_in_a_cell_reaches_the_terminal_as_a_command():
    table = columns([{"name": "[red]x\x1b[2J\x9b\r\nforged\u202e"}], "name")
    assert table.splitlines() == ["NAME", r"[red]x\x1b[2J\x9b\r\nforged\u202e"]


def test_a_log_keeps_its_lines_and_tabs():
    assert printable("a\tb\r\nc\rd\x07\n", lines=True) == "a\tb\nc\\rd\\x07\n"


def test_wide_characters_line_up_and_zero_is_a_value():
    table = columns([{"name": "客户", "rows": 0}, {"name": "abcde", "rows": None}], "name rows")
    assert table.splitlines() == ["NAME   ROWS", "客户   0", "abcde  -"]
