"""The manual's examples run as written, in a folder made by `muntin init`.

A page's `python` blocks run in order; a fragment is fenced as `py`. A `text` block straight after one is its output.
"""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from muntin.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = r"^```{language}\n(.*?)^```\n"
EXAMPLE = re.compile(BLOCK.format(language="python") + r"(?:\n" + BLOCK.format(language="text") + ")?", re.M | re.S)
SHELL = re.compile(BLOCK.format(language="(?:sh|bash)"), re.M | re.S)
NEEDS_A_SERVER = {"serve", "worker", "--broker", "--url"}


def pages(having):
    chosen = [page for page in PAGES if having.search(page.read_text())]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def muntin(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(arguments))
    assert not ending.value.code, arguments


def commands(page):
    lines = "".join(SHELL.findall(page.read_text())).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pages(having=EXAMPLE)
def test_python_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    muntin("init", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    try:
        for number, (code, output) in enumerate(EXAMPLE.findall(page.read_text())):
            capsys.readouterr()
            (file := tmp_path / f"example_{number}.py").write_text(code)
            exec(compile(code, file, "exec"), vars(module))
            if output and (printed := capsys.readouterr().out):
                assert printed == output
    finally:
        sys.modules.pop("features", None)  # the starter's, which a page may import


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/tutorial.md"], ids=lambda page: page.name)
def test_a_newcomers_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = []
    for program, *arguments in commands(page):
        if program == "cd" and Path(arguments[0]).is_dir():
            monkeypatch.chdir(arguments[0])
        elif program == "muntin" and NEEDS_A_SERVER.isdisjoint(arguments):
            muntin(*arguments)
            ran.append(arguments[0])
    assert "simulate" in ran


@pages(having=re.compile(r"^muntin .* --", re.M))
def test_every_command_and_option_shown_exists(page, capsys):
    for program, *arguments in commands(page):
        if program == "muntin" and arguments:
            muntin(*[word for word in arguments[:2] if re.fullmatch("[a-z-]+", word)], "--help")
            known = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
            assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known, arguments


@pages(having=re.compile(r"\]\("))
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(BLOCK.format(language=r"\w*"), "", page.read_text(), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
