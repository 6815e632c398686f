"""Records the C++ builds that Inductor runs for one training step of a small Llama.

Usage: capture_inductor.py DIRECTORY. The sources and Inductor's precompiled header stay under
DIRECTORY, and DIRECTORY/commands.json lists the commands of the "kernels" and the "header".
"""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

directory = Path(sys.argv[1]).resolve()
directory.mkdir(parents=True, exist_ok=True)
tempfile.tempdir = os.environ["TMPDIR"] = str(directory)
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory / "inductor")
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

from llama import train_one_step  # noqa: E402
from torch._inductor import cpp_builder  # noqa: E402

commands = {"kernels": [], "header": []}
run_compile_cmd = cpp_builder.run_compile_cmd


def record(command, cwd):
    words = shlex.split(command)
    if any(word.endswith(".main.cpp") for word in words):
        commands["kernels"].append(words)
    elif any(word.endswith(".gch") for word in words):
        commands["header"].append(words)
    run_compile_cmd(command, cwd)


cpp_builder.run_compile_cmd = record

train_one_step()
(directory / "commands.json").write_text(json.dumps(commands))
