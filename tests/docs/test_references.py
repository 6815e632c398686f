"""What the manual's prose names exists: pages, headings, files, commands, options and functions."""

import re

from manual import PAGES, ROOT, Page


def read(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def test_links_lead_somewhere(page):
    for link in page.links():
        if "://" in link:
            continue
        name, _, anchor = link.partition("#")
        target = (page.path.parent / name).resolve() if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert not {page.name for page in pages} - set(readme.links())


def test_source_paths_exist(page):
    for span in page.code_spans():
        if re.fullmatch(r"(client|daemon|examples|mk|proto|shared|tests|tools)/[\w./-]*", span):
            assert (ROOT / span).exists(), span


def test_commands_and_options_exist(page, reader):
    for span in page.code_spans():
        if match := re.match(r"(compilectl [a-z]+|compiled(?= --))(.*?)( -- .*)?$", span):
            described = reader.run(f"{match[1]} --help")
            assert described.returncode == 0, span
            for option in re.findall(r"--[a-z-]+", match[2]):
                assert option in described.stdout, span


def test_make_targets_exist(page):
    targets = " ".join(re.findall(r"^([\w -]+):", read("Makefile", "mk/*.mk"), re.MULTILINE))
    for span in page.code_spans():
        if match := re.match(r"(?:sudo )?make((?: [a-z-]+)+)(?: |$)", span):
            assert set(match[1].split()) <= set(targets.split()), span


def test_functions_exist(page):
    declared = set(re.findall(r"\bcompiled_\w+", read("client/include/*.h")))
    for span in page.code_spans():
        assert not re.fullmatch(r"compiled_[a-z_]+", span) or span in declared, span
