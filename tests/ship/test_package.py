"""An application is built outside the tree, against a package that was installed and then moved."""

import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.cli.models import FLOAT, save_model
from tests.ship.programs import ROOT, STRICT, run

RANDOM = np.random.default_rng(0)
W1, W2, OTHER_W1 = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(8, 16), (16, 8), (8, 16)])
BIAS = RANDOM.normal(size=8).astype(np.float32)
X = (np.arange(24, dtype=np.float32).reshape(3, 8) - 10) / 8


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def save_dense(folder, activation="Relu"):
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["hidden"]),
        helper.make_node(activation, ["hidden"], ["active"]),
        helper.make_node("Gemm", ["active", "w2", "bias"], ["y"]),
    ]
    inputs = {"x": (FLOAT, ["batch", 8]), "bias": (FLOAT, [8])}
    path = save_model(folder / "dense.onnx", nodes, inputs, ["y"], {"w1": W1, "w2": W2})
    (folder / "the weights.data").unlink(missing_ok=True)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="the weights.data", size_threshold=0)
    np.save(folder / "bias.npy", BIAS)


def check_output(program, expected, arch="sm_90", **options):
    found_arch, workspace_used, *numbers = run(program, **options).split()
    assert found_arch == arch
    assert int(workspace_used) > 0
    np.testing.assert_allclose(np.array(numbers, np.float32).reshape(3, 8), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_consumer(prefix, tmp_path, generator):
    source, binary = tmp_path / "my application", tmp_path / "out"
    shutil.copytree(ROOT / "tests/ship/consumer", source)
    save_dense(source / "models")
    run("cmake", "-S", source, "-B", binary, "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}")

    def compiles_model():
        return "Compiling the model dense" in run("cmake", "--build", binary)

    assert compiles_model()
    check_output(binary / "embedded", np.maximum(X @ W1, 0) @ W2 + BIAS)
    assert run(binary / "compiling", source / "models/dense.onnx", tmp_path / "made.stair") == "y\n"
    assert not compiles_model()

    with (source / "models/the weights.data").open("r+b") as data:
        data.write(OTHER_W1.tobytes())
    assert compiles_model()
    check_output(binary / "embedded", np.maximum(X @ OTHER_W1, 0) @ W2 + BIAS)
    np.save(source / "models/bias.npy", -BIAS)
    assert compiles_model()
    check_output(binary / "embedded", np.maximum(X @ OTHER_W1, 0) @ W2 - BIAS)
    save_dense(source / "models", "Tanh")
    assert compiles_model()
    run("cmake", binary, "-DMORE_OPTIONS=--strip")
    assert compiles_model()

    alone = tmp_path / "alone"
    alone.mkdir()
    shutil.copy(binary / "embedded", alone)
    shutil.rmtree(source)
    shutil.rmtree(binary)
    assert "stair" not in " ".join(re.findall(r"NEEDED.*", run("objdump", "-p", alone / "embedded")))
    check_output("./embedded", np.tanh(X @ W1) @ W2 + BIAS, cwd=alone)


def test_models_in_libraries(prefix, tmp_path):
    """Each library has its own model under the same name. One is added from another folder than its target's."""
    (tmp_path / "models").mkdir()
    for arch in ("sm_80", "sm_90"):
        model = ROOT / "examples/dense.sir"
        options = ["--arch", arch, "--set", "codegen.cubin=0", "-o", tmp_path / "models" / f"{arch}.stair"]
        run(prefix / "bin/stair", "compile", model, *options)
    (tmp_path / "size.c").write_text(
        '#include "net.h"\n'
        "size_t SIZE(void) { stair_model *m; return net_artifact_load(0, &m) ? 0 : net_artifact_size; }"
    )
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\nsize_t a(void), b(void);\nint main(void) { printf("%zu %zu", a(), b()); }'
    )
    (tmp_path / "models/CMakeLists.txt").write_text("stair_add_model(a sm_80.stair NAME net)")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.20)
        project(Libraries C)
        find_package(Stair REQUIRED)
        add_library(a STATIC size.c)
        target_compile_definitions(a PRIVATE SIZE=a)
        add_subdirectory(models)
        add_library(b SHARED size.c)
        target_compile_definitions(b PRIVATE SIZE=b)
        stair_add_model(b models/sm_90.stair NAME net)
        target_link_libraries(b PRIVATE Stair::runtime)
        add_executable(main main.c)
        target_link_libraries(main b a)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "out")
    sizes = [str(path.stat().st_size) for path in sorted(tmp_path.glob("models/*.stair"))]
    assert run(tmp_path / "out/main").split() == sizes
    assert "libstair.so" in run("objdump", "-p", tmp_path / "out/libb.so")


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_pkg_config(prefix, tmp_path, linkage):
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    save_dense(tmp_path)
    options = ["--dim", "batch=3", "--bind", "bias=bias.npy", "--arch", "sm_80", "--set", "codegen.cubin=0"]
    run(prefix / "bin/stair", "compile", "dense.onnx", *options, "--emit", "object", cwd=tmp_path)
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * (linkage == "static"), "stair", env=env).split()
    flags = ["-l:libstair.a" if (flag, linkage) == ("-lstair", "static") else flag for flag in flags]
    run("cc", "-I.", ROOT / "tests/ship/consumer/embedded.c", "dense.o", *flags, "-ldl", cwd=tmp_path)
    assert ("libstair.so" in run("objdump", "-p", tmp_path / "a.out")) == (linkage == "shared")
    check_output(tmp_path / "a.out", np.maximum(X @ W1, 0) @ W2 + BIAS, "sm_80", env=env)


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -x c -std=c99 -Wstrict-prototypes",
        "g++ -x c++ -std=c++11 -Wold-style-cast -Wzero-as-null-pointer-constant",
        "clang-22 -x c -std=c23",
        "clang-22 -x c++ -std=c++20",
    ],
)
def test_each_header_compiles_alone(prefix, compiler):
    headers = sorted((prefix / "include/stair").iterdir())
    assert {"runtime.h", "compiler.h"} <= {header.name for header in headers}
    for header in headers:
        run(*compiler.split(), *STRICT, "-fsyntax-only", "-I", prefix / "include", header)


def test_nothing_installed_names_the_build(prefix, build):
    texts = [path for path in prefix.rglob("*") if path.suffix in (".cmake", ".pc")]
    assert texts
    assert [path for path in texts if str(build) in path.read_text() or str(ROOT) in path.read_text()] == []
    assert re.findall(r"RUNPATH\s+(\S+)", run("objdump", "-p", prefix / "bin/stair")) == ["$ORIGIN/../lib"]


def test_a_package_without_the_compiler(build, tmp_path):
    for component in ("runtime", "development"):
        run("cmake", "--install", build, "--prefix", tmp_path / "prefix", "--component", component)
    assert sorted(path.name for path in (tmp_path / "prefix/lib").glob("*.so.*")) == ["libstair.so.0"]

    def configure(lines, status):
        (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.20)\nproject(P NONE)\n{lines}\n")
        arguments = ["-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"]
        return " ".join(run("cmake", *arguments, status=status).split())

    configure("find_package(Stair REQUIRED runtime)\nget_target_property(p Stair::runtime LOCATION)", 0)
    assert "has no component 'compiler'" in configure("find_package(Stair REQUIRED compiler)", 1)
    assert "needs the `stair` program" in configure("find_package(Stair)\nstair_add_model(a b.onnx)", 1)
