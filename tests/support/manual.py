"""The code in the pages of the manual."""

import re

FENCED = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PRINTED = re.compile(r"^print\(.*\)  # (.*)$", re.MULTILINE)


def code_of(page):
    """The page's Python blocks, each padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    blocks = [block for block in FENCED.finditer(text) if block[1] == "python"]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def run_page(page):
    """Runs its blocks in turn, and gives the names that they define."""
    namespace = {"__name__": "__main__"}
    for block in code_of(page):
        exec(compile(block, page, "exec"), namespace)
    return namespace


def assert_printed(page, output):
    """A comment after a `print` is the line that it prints."""
    expected = PRINTED.findall("".join(code_of(page)))
    assert [line for line in output.splitlines() if line in expected] == expected
