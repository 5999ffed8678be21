"""Disassembles the cubins of a model, to see which instructions ptxas really chose."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path


def disassemble(stair, model, folder, *options):
    """Returns the SASS of each kernel, by name."""
    nvdisasm = shutil.which("nvdisasm", path=Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin") or "nvdisasm"
    stair("compile", model, *options, "--emit", "cubin", "-o", folder)
    code = {}
    for cubin in folder.rglob("*.cubin"):
        text = subprocess.check_output([nvdisasm, "--print-code", cubin], text=True)
        (name,) = set(re.findall(r"^\.text\.(\S+):", text, re.MULTILINE))
        code[name] = text
    return code
