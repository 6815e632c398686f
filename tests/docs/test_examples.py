"""Every fenced block of the manual is run here, or names the test or file that vouches for it."""

import doctest
import re
import socket
import subprocess

import pytest
from manual import PAGES, ROOT


def check_output(block, shown, printed):
    if "varies" in block.tags:
        shown = re.sub(r"\S*[\d/]\S*", "...", shown)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    matches = doctest.OutputChecker().check_output(shown, printed, flags)
    assert matches, f"{block.place} shows\n{shown}\nbut the command printed\n{printed}"


def run(reader, block, commands):
    result = reader.run(commands)
    expected = 1 if "fails" in block.tags else 0
    assert result.returncode == expected, f"{block.place}:\n{commands}\n{result.stdout}"
    return result.stdout


def run_transcript(reader, block):
    before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*\n)", block.text, flags=re.MULTILINE)
    assert not before, f"{block.place} does not start with a command"
    for command, shown in zip(steps[::2], steps[1::2], strict=True):
        printed = run(reader, block, command)
        if shown.strip():
            check_output(block, shown, printed)


def check_excerpt(block, path):
    """Its lines are among the file's, in order."""
    rest = (line.strip() for line in (ROOT / path).read_text().splitlines())
    for line in map(str.strip, block.text.splitlines()):
        assert line in ("", "...") or line in rest, f"{block.place}: {path} lacks: {line}"


def check_tie(block, test):
    path, name = test.split("::")
    assert re.search(rf"\b{name}\b", (ROOT / path).read_text()), f"{block.place}: no {test}"


def check_file_is_used(page, block, name):
    later = "".join(other.text for other in page.blocks() if other.line > block.line)
    assert name in later or name.startswith("~/"), f"{block.place}: no later block uses {name}"


def test_blocks(page, reader):
    script = ""
    for block in page.blocks():
        if block.values("test") or block.values("from"):
            for test in block.values("test"):
                check_tie(block, test)
            for path in block.values("from"):
                check_excerpt(block, path)
        elif block.values("file"):
            (name,) = block.values("file")
            check_file_is_used(page, block, name)
            reader.save(name, block.text)
        elif any(reader.run(need).returncode for need in block.values("needs")):
            continue
        elif block.language == "sh":
            run(reader, block, block.text)
        elif block.language == "console":
            run_transcript(reader, block)
        elif block.language == "python":
            # Padded, so that a traceback has the page's line numbers.
            script += "\n" * (block.line - script.count("\n")) + block.text
        elif block.language != "diagram":
            pytest.fail(f"{block.place} is run by no test; see docs/development.md")
    if script:
        reader.save("page.py", script)
        result = reader.run("python page.py")
        assert result.returncode == 0, f"{page.name}:\n{result.stdout}"


def test_the_fleet_recipe(reader):
    """With a Redis of the test's own in place of the page's host."""
    redis_config, make_key, config = (
        block
        for page in PAGES
        for block in page.blocks()
        if any(test.endswith("::test_the_fleet_recipe") for test in block.values("test"))
    )
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    local_config, replaced = re.subn(r"@\S+", f"@127.0.0.1:{port}", config.text)
    assert replaced == 1
    run(reader, make_key, make_key.text)
    reader.save("~/.config/compiled/compiled.conf", local_config)
    reader.save("redis.conf", f"{redis_config.text}bind 127.0.0.1\nport {port}\n")

    command = ["redis-server", "redis.conf"]
    with subprocess.Popen(command, cwd=reader.home, stdout=subprocess.PIPE, text=True) as redis:
        try:
            assert any("Ready to accept" in line for line in redis.stdout)
            submit = "COMPILED_REMOTE_TIMEOUT=1m compilectl submit examples/saxpy.c --json"
            run(reader, config, f"{submit}; compilectl shutdown; rm -r ~/.cache/compiled")
            assert '"source": "remote"' in run(reader, config, submit)
        finally:
            redis.terminate()
