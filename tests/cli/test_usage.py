"""Wrong usage exits with 2 and says what to write instead."""

import os
import pty
import shlex
import subprocess

import pytest

from tests.cli.models import save_difference


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage: stair COMMAND"),
        ("build", "unknown command 'build'"),
        ("compile", "stair compile MODEL"),
        ("compile a b", "unexpected argument 'b'"),
        ("compile a --json", "has no flag '--json'"),
        ("compile a -o", "-o needs a value"),
        ("compile a -O0=1", "takes no value"),
        ("compile a --arch sm_70", "sm_80"),
        ("compile a --arch sm_80,", "sm_80"),
        ("compile a --precision fp8", "use f32, tf32, f16 or bf16"),
        ("compile a --emit sass", "cannot emit 'sass'"),
        ("compile a --shape 1x3", "--shape INPUT="),
        ("compile a --shape x=1x-3", "--shape INPUT="),
        ("compile a --shape x=99999999999999999999", "--shape INPUT="),
        ("compile a --shape x=4294967296x4294967296", "too large"),
        ("compile a --dim n=1..", "--dim NAME=N"),
        ("compile a --dim n=5..2", "empty or negative"),
        ("compile a --dim n=1..4:9", "outside 1..4"),
        ("compile a --bind x", "--bind INPUT=FILE"),
        ("compile a --set speed=11", "speed"),
        ("compile a --set codegen.cubin=no", "0 or 1"),
        ("opt a --passes polish", "polish"),
        ("run a --device tpu", "unknown device 'tpu'"),
        ("run a --device emu:sm_70", "sm_70"),
        ("run a --format csv", "use npy or pb"),
        ("test a --rtol much", "--rtol takes a number"),
        ("test a --rel-l2 -1", "--rel-l2 takes a number"),
        ("test a --arch volta", "sm_80"),
    ],
)
def test_wrong_usage(stair, arguments, message):
    result = stair(*shlex.split(arguments), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_help_and_version(stair):
    assert "inspect" in stair("--help").stdout
    assert "--rel-l2" in stair("test", "--help").stdout
    assert "--rel-l2" not in stair("compile", "-h").stdout
    assert stair("--version").stdout.startswith("stair 0.")


def on_terminal(stair, *arguments, **environment):
    """Returns what the command writes to a standard error that is a terminal."""
    reader, writer = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    subprocess.run(
        [stair.path, *arguments], stderr=writer, env=inherited | {"TERM": "xterm"} | environment, check=False
    )
    text = os.read(reader, 65536)
    os.close(reader)
    os.close(writer)
    return text


def test_colour_and_progress_are_for_terminals(stair, tmp_path):
    assert b"\x1b[" in on_terminal(stair, "inspect", "missing")
    assert b"\x1b" not in on_terminal(stair, "inspect", "missing", NO_COLOR="1")
    model = save_difference(tmp_path / "model.onnx")
    assert b"compiling kernels" in on_terminal(stair, "compile", model)
    assert stair("compile", model).stderr == ""
