"""The GPU libraries' adapters, and functions with no adapter, on the CPU stand-ins."""

import os
import re
from pathlib import Path

import pytest
from conftest import BUILD

pytestmark = pytest.mark.heavy

STAND_INS, LIBRARIES = Path(__file__).with_name("stand_ins"), BUILD / "libraries"
CPU = "--opt=device=cpu"
BR = "causal=1,align=br"
RAGGED = "hq=4,hkv=2,sq=20,skv=50,d=64,qlens=20:0:7,kvlens=33:5:50"
DECODE = "hq=4,hkv=2,sq=1,skv=300,d=64,kvlens=300:17,grad=0"


@pytest.fixture
def run(tool):
    """Runs the cases, none of which may be skipped, and expects those that are listed to fail."""
    tool.env["PYTHONPATH"] = os.pathsep.join(map(str, (STAND_INS, LIBRARIES, LIBRARIES / "hopper")))

    def run(kernel, *flags, passes=(), fails=()):
        cases = (
            f"--case=dtype=fp16,{x}".replace("dtype=fp16,dtype", "dtype") for x in (*passes, *fails)
        )
        done = tool.run(kernel, *flags, *cases, status=int(bool(fails)))
        statuses = [case["status"] for case in done.cases]
        assert statuses == ["passed"] * len(passes) + ["failed"] * len(fails), done.out
        return done

    return run


def paths(done):
    return [case["path"] for case in done.cases]


def test_flash_attentions_own_function_needs_no_adapter(run):
    passes = [f"b=2,hq=2,hkv=1,sq=20,skv=50,d=40,{BR}", "sq=30,d=32,window=9:3,alibi=1,grad=0"]
    # AMD's port takes no notice of a window in the backward pass.
    fails = ["sq=30,d=32,window=9:3"]
    done = run("flash_attn:flash_attn_func", "--opt=dtypes=fp16", passes=passes, fails=fails)
    assert set(done.tensors) == {"o", "lse", "dq", "dk", "dv"}
    assert "outside the error budget: dq, dk, dv" in done.out
    for line in ("axes: bshd", "align: br", "lse: base e", "not tested: dropout_p, deterministic"):
        assert line in done.out and line in done.results["kernel"]["inferred"]


def test_a_copy_with_a_top_left_diagonal_fails(run, tool):
    source = (LIBRARIES / "flash_attn/flash_attn_interface.py").read_text()
    # With no more keys than queries, the two corners agree.
    cut = r"\1    k, v = (x[:, : q.shape[1]] if causal else x for x in (k, v))\n\2"
    source, count = re.subn(r"(\n)(    return FlashAttnFunc.apply)", cut, source)
    (tool.folder / "top_left.py").write_text(source)
    kernel = ("top_left.py:flash_attn_func", "--opt=dtypes=fp16")
    assert count == 1
    run(*kernel, passes=["sq=20,d=32,causal=1"], fails=[f"sq=20,skv=50,d=32,{BR}"])
    run(*kernel, "--opt=align=tl", passes=["sq=20,skv=50,d=32,causal=1"])


def test_version_2_sends_each_case_to_one_of_its_functions(run):
    passes = [f"sq=20,skv=50,d=32,{BR}", f"{RAGGED},{BR},batching=packed"]
    passes += [f"{DECODE},page=256,append=1,pad=finite"]
    # The port's decode rounds a scaled Q.
    done = run("flash-attn:2", CPU, "--opt=accuracy=prescaled", passes=passes)
    assert paths(done) == ["dense", "varlen", "kvcache"]
    assert "flash-attn 2.8.3" in done.results["kernel"]["version"]


def test_version_3_does_too(run):
    passes = [f"sq=20,skv=50,d=32,{BR},grad=0", f"{RAGGED},{BR},batching=packed,grad=0"]
    passes += [f"{DECODE},page=16,pad=finite"]
    done = run("flash-attn:3", CPU, "--opt=accuracy=prescaled", "--opt=num_splits=1", passes=passes)
    assert paths(done) == ["dense", "varlen", "kvcache"]


def test_version_4_has_none_for_an_open_side(run):
    passes = ["sq=30,d=32,window=-1:9,sinks=1,softcap=2,dlse=1", f"{RAGGED},{BR},batching=gaps"]
    done = run("plain_flash:four", CPU, passes=[*passes, f"{DECODE},page=16,prefix=16"])
    assert paths(done) == ["dense", "varlen", "varlen"]


def test_a_kvcache_function_appends_and_takes_fp8(run):
    passes = [
        f"hq=2,sq=5,skv=50,d=64,qlens=5:2,kvlens=50:17,{BR},chunk=16,page=16,append=1,grad=0",
        f"dtype=e4m3,{DECODE},descale=tensor",
    ]
    done = run("plain_flash:flash_attn_with_kvcache", "--opt=dtypes=fp16 e4m3", passes=passes)
    assert "grad: 0" in done.out


def test_pytorchs_flash_operator_takes_a_bottom_right_mask_as_its_own_flag(run):
    passes = [f"hq=2,hkv=1,sq=20,skv=50,d=20,{BR}", f"sq=50,skv=20,d=32,{BR}"]
    assert "lse" in run(f"{STAND_INS.parent}/sdpa_stand_in.py:flash", passes=passes).tensors


def test_flashinfer(run):
    passes = [
        f"sq=20,skv=50,d=64,{BR},window=9:0,softcap=2,grad=0",
        f"{RAGGED},mask=b1qk,batching=gaps,grad=0",
        f"{RAGGED},{BR},page=16,grad=0",
        f"{DECODE},kvdtype=e4m3,descale=tensor,page=16,prefix=16",
    ]
    done = run("flashinfer", CPU, passes=passes)
    assert paths(done) == ["single", "ragged", "paged", "decode"] and "lse" in done.tensors


def test_cudnn(run):
    passes = [
        "hq=2,sq=30,skv=50,d=32,dv=16,window=9:3,bias=1hqk,biasdtype=fp32,sinks=1,layout=mixed",
        f"{RAGGED},{BR}",
        f"{DECODE},page=16",
        "b=2,sq=9,d=16,layout=far,grad=0",
    ]
    assert {"lse", "dbias", "dsink"} <= set(run("cudnn", CPU, passes=passes).tensors)


def test_transformer_engine(run):
    passes = [
        "b=2,hq=4,hkv=2,sq=30,skv=50,d=32,dv=16,window=9:3,bias=1hqk,sinks=1",
        f"hq=2,sq=30,skv=50,d=32,{BR},alibi=1,softcap=2",
        f"{RAGGED},{BR},batching=packed",
        "hq=2,sq=30,d=32,window=9:-1,prebias=1hqk",
    ]
    # Its unfused backend bounds an open side of the window by the wrong one of the two lengths.
    fails = ["sq=30,skv=10,d=32,causal=1", f"{RAGGED},batching=packed"]
    flags = CPU, "--opt=backend=unfused"
    run("transformer_engine_on_cpu:attention", *flags, passes=passes, fails=fails)


SOURCE = """
import attncheck, torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

def picky(q, k, v, attn_mask=None, is_causal=False, scale=None, *, gain):
    if q.shape[3] != 32 or q.dtype != torch.float32:
        raise NotImplementedError("only fp32 heads of 32")
    if q.shape[2] == 7 and q.sum() != 0:
        raise NotImplementedError("not these values")
    if q.shape[2] == 8:
        raise ValueError("a bug")
    return gain * sdpa(q, k, v, attn_mask, is_causal=is_causal, scale=scale)

@attncheck.kernel("torch")
def adapted(q, k, v, p):
    raise NotImplementedError("an adapter declines in its query")
"""


def test_only_a_function_with_no_adapter_declines_by_not_implemented_error(tool):
    (tool.folder / "mine.py").write_text(SOURCE)
    shapes = ("sq=9,d=32,window=3:1", "sq=9,d=16", "sq=7,d=32", "sq=8,d=32")
    cases = [f"--case=dtype=fp32,{x}" for x in shapes]
    done = tool.run("mine.py:picky", "--opt=gain=1", *cases, status=1)
    assert [x["status"] for x in done.cases] == ["passed", "skipped", "skipped", "failed"]
    assert "only fp32 heads of 32" in done.out and "not these values" in done.out
    tool.run("mine.py:adapted", cases[1], status=1)
    # A fitted suite spends its cases on what the function takes.
    ids = tool("list", "--kernel=mine:picky", "--opt=gain=1", "--suite=auto-few").out.split()
    assert len(ids) > 10 and all("dtype=fp32" in x and ",d=32" in x for x in ids)


def test_what_was_inferred_can_be_overridden():
    from attncheck import Misuse
    from attncheck.signatures.inferred import infer

    scope = {}
    exec(SOURCE, scope)

    def kernel(**options):
        made = infer(scope["picky"], "mine", "picky")
        made.options |= options
        made.hooks["open"](made)
        return made

    plain = kernel(gain="1")
    assert (plain.axes, plain.grad, plain.lse) == ("bhsd", True, None) and "mask" in plain.features
    changed = kernel(gain="1", axes="bshd", grad="0", features="-mask", head_sizes="32")
    assert (changed.axes, changed.grad) == ("bshd", False)
    assert set(plain.features) - set(changed.features) == {"mask"}
    for options, text in [
        ({}, "also needs gain"),
        ({"gain": "1", "features": "+softcap"}, "no parameter for softcap"),
        ({"gain": "1", "align": "middle"}, "tl or br"),
    ]:
        with pytest.raises(Misuse, match=text):
            kernel(**options)
