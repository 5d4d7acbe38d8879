"""Merges, decode context parallelism, dLSE, appends and replayed graphs."""

from types import SimpleNamespace

import attncheck
import numpy as np
import pytest
from call_kernels import gradients, merged
from conftest import BUILD, ROOT
from serving_kernels import attend

KERNELS = ROOT / "tests/cli/call_kernels.py"
STEP = "hq=4,hkv=2,sq=5,skv=70,d=16,causal=1,align=br,qlens=5:2,kvlens=70:33"
MERGE = "merge=1,b=19,hq=3,d=24"


def statuses(outcome):
    return [case["status"] for case in outcome.cases]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("merge=1,causal=1", "merge causal"),
        ("merge=1,sq=4", "merge sq"),
        ("merge=1,odtype=e4m3", "merge fp8"),
        ("sq=4,dlse=1,grad=0", "dlse grad"),
        ("sq=4,dlse=1,kvdtype=e4m3", "dlse grad"),
        ("sq=4,skv=3,append=1", "append queries"),
        ("sq=4,append=1,grad=1", "append grad"),
        ("sq=4,append=1,kvdtype=int8", "append kvscale"),
        ("sq=4,append=1,kvdtype=fp16", "append kvdtype"),
        ("sq=4,append=1,batching=packed", "append page"),
        ("b=2,sq=4,skv=18,append=1,page=16,prefix=16", "append prefix"),
        ("sq=4,changed=replay,dropout=0.1", "replay dropout"),
        ("sq=4,hq=2,dcp=2", "dcp page"),
        ("sq=4,hq=3,dcp=2,page=16", "dcp heads"),
        ("sq=4,hq=2,dcp=2,ring=2,page=16", "dcp ring"),
    ],
)
def test_keys_that_conflict_are_named(tool, keys, words):
    message = tool("list", "--case", f"dtype=bf16,d=64,{keys}", status=2).err
    assert all(word in message.split("': ", 1)[1] for word in words.split()), message


def test_a_kernel_that_declares_none_of_them_skips_them(tool):
    keys = [MERGE, *(f"sq=4,d=8,{key}" for key in ("append=1", "changed=replay", "dlse=1"))]
    cases = [f"--case=dtype=fp32,{key}" for key in [*keys, "hq=2,sq=1,d=8,page=16,dcp=2"]]
    assert statuses(tool.run("example", *cases, status=3)) == ["skipped"] * 5


@pytest.mark.parametrize("keys", [MERGE, f"{STEP},dlse=1,sinks=1", f"{STEP},append=1,page=16"])
def test_a_golden_replays_as_its_case_does(tool, keys):
    tool("golden", f"--case=dtype=bf16,{keys}", "--out", "golden.h5")
    generated = tool.run("cpu", f"--case=dtype=bf16,{keys}").cases[0]
    replayed = tool.run("cpu", "--inputs", "golden.h5").cases[0]
    assert replayed["case"] == generated["case"]
    assert [x["digest"] for x in replayed["tensors"].values()] == [
        x["digest"] for x in generated["tensors"].values()
    ]


@pytest.mark.large
def test_a_merge_kernel_gets_its_own_base_and_its_own_mark_of_an_empty_state(tool):
    summary = tool.run(f"{KERNELS}:merge_in_base_2").results["summary"]
    assert summary["passed"] >= 60 and "merge" in summary["coverage"]["features"]


def test_an_axis_of_size_1_in_a_list_or_a_state_has_its_usual_stride(tool):
    """vLLM's merge takes the stride of a token to be the heads times the stride of a head."""
    step = "b=2,sq=1,skv=70,causal=1,align=br"
    keys = ["merge=1,b=9", f"{step},topk=9,tree=1", f"{step},blocks=2,spans=1"]
    cases = [f"--case=dtype=fp32,d=8,{key}" for key in keys]
    assert tool.run(f"{KERNELS}:printing_strides", *cases, status=1).err.count(" is plain") == 8


def states():
    random = np.random.default_rng(1)
    o_a, o_b = random.standard_normal((2, 9, 4, 16)).astype(np.float16)
    lse_a, lse_b = 3 * random.standard_normal((2, 9, 4)).astype(np.float32)
    lse_a[0], o_a[0], lse_b[:2, 0] = np.inf, np.nan, -np.inf
    return o_a, lse_a, o_b, lse_b


def test_assert_merge_judges_o_and_lse_in_either_base():
    natural, binary = merged(*states()), merged(*states(), np.exp2, np.log2)
    attncheck.assert_merge(*states(), natural[0], lse=natural[1])
    attncheck.assert_merge(*states(), binary[0], lse=binary[1], lse_base="2")
    for out, lse in ((binary[0], natural[1]), (natural[0], binary[1])):
        with pytest.raises(AssertionError, match="outside the error budget"):
            attncheck.assert_merge(*states(), out, lse=lse)
    with pytest.raises(ValueError, match=r"lse has shape \[4, 9\], but o_a makes it \[9, 4\]"):
        attncheck.assert_merge(*states(), natural[0], lse=natural[1].T)


def test_a_backward_function_is_given_dlse(tool):
    cases = [f"--case=dtype=fp32,hq=2,sq=90,d=8,dlse=1,rows={rows}" for rows in ("all", 16)]
    assert statuses(tool.run(f"{KERNELS}:with_dlse", *cases)) == ["passed"] * 2


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.filterwarnings("ignore::attncheck.InconclusiveWarning")
def test_assert_attention_takes_dlse_even_where_do_is_zero(sample):
    q, k, v, do = np.random.default_rng(2).standard_normal((4, 1, 1, 600, 8)).astype(np.float32)
    dlse, do[:, :, 5:] = q[..., 0].copy(), 0
    o = attend(q.astype(float), k, v, None, 0.25).astype(np.float32)
    lse = np.logaddexp.reduce(0.25 * q.astype(float) @ k.swapaxes(2, 3), 3)

    def judge(used):
        dq, dk, _ = gradients(q, k, v, o, lse, do, SimpleNamespace(scale=0.25, dlse=used))
        given = {"do": do, "dlse": dlse, "dq": dq, "dk": dk, "scale": 0.25, "sample": sample}
        attncheck.assert_attention(q, k, v, o, **given)

    judge(dlse)
    with pytest.raises(AssertionError, match="outside the error budget"):
        judge(0 * dlse)


APPENDS = ["", "page=16", "page=16,kvdtype=int8,descale=tensor", "page=16,vfromk=1,dv=8"]


@pytest.mark.parametrize("fault", ["", "padding"])
def test_a_kernel_that_appends_as_the_header_says_passes(tool, fault):
    cases = [f"--case=dtype=fp16,{STEP},append=1,pad=finite,{keys}" for keys in APPENDS]
    outcome = tool.run(f"{KERNELS}:appending", f"--opt=fault={fault}", *cases)
    assert statuses(outcome) == ["passed"] * len(APPENDS)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("truncate", "did not append new token 0 to the cache: k of sequence 0"),
        ("stray", "of k, which belongs to no sequence"),
        ("earlier", "overwrote an earlier token in the cache: v of sequence 0, head 0, has 1 at"),
    ],
)
def test_the_cache_is_checked_after_an_append(tool, fault, words):
    case = f"--case=dtype=fp16,{STEP},append=1,{APPENDS[2]}"
    (record,) = tool.run(f"{KERNELS}:appending", f"--opt=fault={fault}", case, status=1).cases
    assert record["cause"] == "append" and words in record["reason"]


def test_a_writer_must_saturate(tool):
    case = f"--case=dtype=fp16,sq=40,skv=300,d=16,kvlens=300,append=1,fill=rising,{APPENDS[2]}"
    tool.run(f"{KERNELS}:appending", case)
    outcome = tool.run(f"{KERNELS}:appending", "--opt=fault=wrap", case, status=1)
    assert outcome.cases[0]["cause"] == "append"


def test_assert_attention_checks_the_cache_that_a_call_left():
    q, k, v = np.random.default_rng(4).standard_normal((3, 2, 9, 2, 8)).astype(np.float16)
    q, visible = q[:, :2], np.arange(9) < np.reshape([9, 5], (2, 1, 1, 1))
    out = attend(*(x.swapaxes(1, 2).astype(float) for x in (q, k, v)), visible, 8**-0.5)
    call = q, k, v, out.swapaxes(1, 2).astype(np.float16)
    new = np.stack([k[0, 7:], k[1, 3:5]])
    attncheck.assert_attention(*call, axes="bshd", kvlens=[9, 5], k_new=new)
    with pytest.raises(AssertionError, match="new token 0 was not appended: v of sequence 0"):
        attncheck.assert_attention(*call, axes="bshd", kvlens=[9, 5], v_new=new)


@pytest.mark.parametrize("kernel", ["cuda-emu", "hip-emu"])
def test_a_device_kernel_is_replayed_as_a_graph(tool, kernel):
    case = f"--case=dtype=bf16,{STEP},page=16,kvdtype=e4m3,descale=head,changed=replay"
    assert statuses(tool.run(kernel, case)) == ["passed"]


def test_what_a_device_kernel_does_on_the_host_is_not_replayed(tool):
    kernel = (BUILD / "tests/unruly-device.so", "--opt=do=stage-q", "--reruns=0")
    tool.run(*kernel, "--case=dtype=fp32,sq=13,d=16,grad=0,changed=q")
    outcome = tool.run(*kernel, "--case=dtype=fp32,sq=13,d=16,changed=replay", status=1)
    assert outcome.cases[0]["cause"] == "numerics"


def test_dcp_runs_round_a_local_kernel_with_the_other_keys_of_a_mesh(tool):
    more = ["tp=2,window=9:0,alibi=1", "dp=2,batching=packed,kvdtype=uint4,stripe=4,sinks=1"]
    cases = [f"--case=dtype=fp16,{STEP},page=16,dcp=2,{keys}" for keys in more]
    assert [case["path"] for case in tool.run("cpu", *cases).cases] == ["dcp"] * 2


def test_a_failure_under_dcp_names_the_rank_that_wrote_it(tool):
    case = f"--case=dtype=bf16,{STEP},page=16,dcp=2"
    outcome = tool.run("fault:shard-dcp-unmasked", case, status=1)
    worst = outcome.tensors["o"]["worst"]
    assert worst["owner"]["rank"] == worst["index"][1] // 2
    assert f"(dcp {worst['owner']['rank']})" in outcome.out


@pytest.mark.large
def test_auto_finds_dcp_in_a_kernel_that_takes_nothing_else(tool):
    selection = (f"{KERNELS}:sharing", "--suite=auto", "--group=serving")
    assert tool.run(*selection).results["summary"]["passed"] >= 4
    tool.run(*selection, "--opt=fault=empty-rank", status=1)
