"""Run the manual's code, and put what it prints and draws into the pages.

    python docs/refresh.py [PAGE...]

A block's output replaces the `text` block after it, and its figure the picture after that. Blocks
are Python, or a command that runs one of the examples.
"""

import contextlib
import io
import re
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"^(?P<block>```(?:python\n(?P<code>(?s:.*?))|sh\npython (?P<example>examples/\w+\.py)\n)```\n)"
    r"(?P<text>\n```text\n(?s:.*?)```\n)?"
    r"(?P<picture>\n!\[.*\]\((?P<path>.*)\)\n)?",
    re.MULTILINE,
)


def refreshed(names, match):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if match["example"]:
            runpy.run_path(DOCS.parent / match["example"], run_name="__main__")
        else:
            exec(match["code"], names)
    if match["picture"]:
        plt.savefig(DOCS / match["path"], dpi=100, bbox_inches="tight")
    plt.close("all")
    text = f"\n```text\n{printed.getvalue()}```\n" if match["text"] else ""
    return match["block"] + text + (match["picture"] or "")


def main():
    plt.switch_backend("agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run = partial(refreshed, {"__name__": "__main__"})
            page.write_text(BLOCK.sub(run, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
