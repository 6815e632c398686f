"""The examples that export a pretrained model in Python, and run it from C."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from harness import BUILD, ROOT

EXAMPLES = ROOT / "examples"


def export_and_build(name, directory, monkeypatch):
    """Returns the script's variables."""
    monkeypatch.chdir(directory)
    library = BUILD / "lib"
    flags = [f"-I{ROOT}/client/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lcompiled"]
    subprocess.run(["cc", EXAMPLES / f"{name}.c", *flags, "-o", name], check=True)
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def output_of(*command, **settings):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **settings).stdout.decode()


def copy_linked_libraries(program, root):
    for library in re.findall(r"(/\S+) \(0x", output_of("ldd", program)):
        copy = root / library[1:]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


@torch.no_grad()
def test_the_classifier_runs_in_a_bare_root(tmp_path, monkeypatch):
    script = export_and_build("classify", tmp_path, monkeypatch)
    image = torch.linspace(0, 255, 224 * 224 * 3).to(torch.uint8).view(224, 224, 3)
    chances, classes = script["Classifier"]("resnet18.a1_in1k").eval()(image)

    def check(*command):
        said = output_of(*command, "classifier.artifact", input=image.numpy().tobytes(), env={})
        assert list(map(int, said.split()[::2])) == classes.tolist()
        assert list(map(float, said.split()[1::2])) == pytest.approx(chances.tolist(), abs=1e-4)

    check("./classify")
    copy_linked_libraries("classify", tmp_path)
    enter = [shutil.which("unshare"), "--map-root-user", f"--root={tmp_path}"]
    if subprocess.run([*enter[:2], "true"], check=False).returncode != 0:
        pytest.skip("user namespaces are not allowed here")
    check(*enter, "/classify")


@torch.no_grad()
def test_generation_from_c_follows_generate(tmp_path, monkeypatch):
    model = export_and_build("generate", tmp_path, monkeypatch)["step"].model
    prompt = [504, 3575, 282, 4649, 314]
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    said = output_of("./generate", "generator.artifact", *map(str, prompt))
    Path("generator.artifact").unlink()
    assert prompt + list(map(int, said.split())) == expected[0].tolist()
