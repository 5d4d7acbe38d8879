"""The lists that cannot be derived from the tables are checked against them."""

import re
import subprocess

import attncheck
from attncheck import _abi
from conftest import ROOT

HEADER = ROOT / "include/attncheck/kernel.h"


def macro(name):
    return name.upper().replace("-", "_")


def test_the_tables_have_all_that_kernel_h_has():
    text = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.S)
    dtypes = re.search(r"enum \{([^}]*)\} ac_dtype;", text)[1]
    assert re.findall(r"AC_(\w+)", dtypes) == [macro(name) for name in _abi.DTYPES]
    problem = re.search(r"struct \{([^}]*)\} ac_problem;", text)[1]
    pointers = re.findall(r"\w+", " ".join(re.findall(r"const ac_tensor (.*?);", problem)))
    assert sorted(pointers) == sorted(tensor.field for tensor in _abi.TENSORS.values())
    for kind, prefix, words in (
        ("ac_order", "ORDER", _abi.ORDERS),
        (
            "ac_lse_base",
            "LSE",
            [{None: "none", "e": "natural", "2": "base2"}[b] for b in _abi.LSE_BASES],
        ),
    ):
        members = re.search(rf"enum \{{([^}}]*)\}} {kind};", text)[1]
        assert re.findall(rf"AC_{prefix}_(\w+)", members) == [macro(word) for word in words]
    source = ""
    for prefix, bits in (("FEATURE", _abi.FEATURES), ("HABIT", _abi.HABITS)):
        assert re.findall(rf"#define AC_{prefix}_(\w+)", text) == [macro(name) for name in bits]
        assert len(set(bits.values())) == len(bits)
        for name, bit in bits.items():
            source += f'_Static_assert(AC_{prefix}_{macro(name)} == {bit}, "{name}");\n'
    assert re.findall(r"#define AC_PRESET_(\w+)", text) == [macro(name) for name in _abi.PRESETS]
    for name in _abi.PRESETS:
        source += f'_Static_assert(AC_PRESET_{macro(name)} == {_abi.PRESETS[name]}, "{name}");\n'
    compiler = ["cc", "-fsyntax-only", "-include", HEADER, "-xc", "-"]
    subprocess.run(compiler, input=source.encode(), check=True)


def test_a_python_kernel_is_shown_every_input():
    inputs = {name for name, tensor in _abi.TENSORS.items() if tensor.role != "output"}
    assert inputs - attncheck.Problem.__dataclass_fields__.keys() == {"q", "k", "v", "do"}


def test_cpu_declares_every_feature_of_a_local_kernel(tool):
    listing = tool("kernels", "--kernel", "cpu", "--opt", "own_dropout=1").out
    declared = listing.partition("features:")[2].split()
    assert _abi.FEATURES.keys() - declared == {"per-rank", "self-sharding", "dcp"}


def test_the_manual_names_every_row():
    keys = re.findall(r"^KEY\(\w+, (\w+)", (ROOT / "cases/keys.def").read_text(), re.M)
    floats = [name for name, dtype in _abi.DTYPES.items() if dtype.kind != "integer"]
    assert len(keys) > 40
    for pages, names in (
        (["cases", "sharding"], keys + floats),
        (["files"], _abi.INPUTS + _abi.OUTPUTS),
        (["budget"], list(_abi.HABITS)),
        (["hardware"], list(_abi.PRESETS)),
    ):
        text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
        assert [name for name in names if not re.search(rf"[`/ ]{name}[`, ]", text)] == [], pages


MASKED = """
import attncheck, numpy as np

@attncheck.kernel("numpy", features={features}, dtypes="fp32", grad=False)
def masked(q, k, v, p):
    keep = p.visible()
    weights = np.exp(p.scale * q.astype(float) @ k.swapaxes(2, 3)) * (1 if keep is None else keep)
    return (weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)).astype(q.dtype)
"""


def test_visible_applies_every_input_that_is_a_mask(tool):
    """Those are the bool and integer inputs, but for dropout's."""
    rows = re.findall(r"^EXTRA\(.*?(?=^\S)", (ROOT / "cases/tensors.def").read_text(), re.M | re.S)
    masks = [row for row in rows if re.search("AC_(BOOL|INT32)", row) and "AC_KEEP" not in row]
    names = {re.search(r"AC_FEATURE_(\w+)", row)[1].lower() for row in masks}
    ids = tool("list", "--suite", "smoke", "--suite", "serving").out
    pairs = [re.search(rf",({name}=[^,\n]*)", ids)[1] for name in names]
    (tool.folder / "k.py").write_text(MASKED.format(features=["causal", *names]))
    cases = [f"--case=dtype=fp32,b=2,sq=333,d=4,causal=1,{pair}" for pair in pairs]
    assert len(cases) >= 2
    assert tool.run("k.py:masked", *cases).out.endswith(
        f"{len(cases)} passed, 0 failed, 0 skipped\n"
    )
