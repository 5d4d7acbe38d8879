"""Calls that were saved by NumPy. The other formats are tested with the frameworks."""

import shlex

import attncheck
import numpy as np
import pytest


@pytest.fixture(scope="module")
def call():
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, n, 2, 16)).astype(np.float16) for n in (9, 30, 30))
    truth = attncheck.reference(q, k, v, axes="bshd", causal=True, align="br", window=(7, 0))
    return {"query": q, "key": k, "value": v, "output": truth.values["o"].astype(np.float16)}


KEYS = "axes=bshd, align=br,causal=1,window=7:0"


def test_a_file_is_checked_replayed_and_explained(tool, call):
    np.savez_compressed(tool.folder / "a call.NPZ.npz", **call)
    assert "1 passed" in tool("check", "a call.NPZ.npz", "--keys", KEYS).out
    assert "1 passed" in tool.run("cpu", "--inputs", "a call.NPZ.npz", "--keys", KEYS).out
    wrong = KEYS.replace("7:0", "8:0")
    assert "window" in tool("explain", "a call.NPZ.npz", "--keys", wrong, status=1).out
    for command in (["check"], ["run", "--kernel", "fault:window-left-wide", "--inputs"]):
        done = tool(*command, "a call.NPZ.npz", "--keys", wrong, "--out", "out", status=1)
        again = tool(*shlex.split(done.cases[0]["repro"])[1:], status=1)
        assert "window=8:0" in again.out


def test_the_file_may_hold_the_keys_and_the_flag_overrides_them(tool, call):
    keys = {"is_causal": True, "window_size": (7, 0), "softmax_scale": 0.25, "softcap": 0.0}
    np.savez(tool.folder / "call.npz", **call, **keys, axes="bshd", case="align=br")
    tool("check", "call.npz")
    tool("check", "call.npz", "--keys", "scale=0.3", status=1)
    attncheck.assert_attention(**attncheck.load(tool.folder / "call.npz"))
    with pytest.raises(AssertionError):
        attncheck.assert_attention(**attncheck.load(tool.folder / "call.npz", sm_scale=0.3))


def test_entries_with_other_names_are_picked_or_left_out(tool, call):
    np.savez(tool.folder / "call.npz", *call.values(), step=3, rope=np.ones((2, 2)))
    names = "q=arr_0,k=arr_1,v=arr_2,out=arr_3"
    assert "leave it out with ignore=rope" in tool("check", "call.npz", status=2).err
    assert (
        "step" in tool("check", "call.npz", "--keys", f"{KEYS},{names},ignore=rope", status=2).err
    )
    tool("check", "call.npz", "--keys", f"{KEYS},{names},ignore=rope:step")


class Intruder:
    def __reduce__(self):
        return open, ("intruded", "w")


def test_a_pickle_is_not_run(tool, call):
    np.savez(tool.folder / "call.npz", **call, note=np.array(Intruder(), dtype=object))
    assert "Object arrays cannot be loaded" in tool("check", "call.npz", status=2).err
    assert not (tool.folder / "intruded").exists()


def test_a_bad_file_is_named_and_the_others_are_judged(tool, call):
    np.savez(tool.folder / "good.npz", **call)
    np.savez(tool.folder / "twice.npz", **call, q=call["query"])
    np.savez(tool.folder / "inputs.npz", q=call["query"], k=call["key"], v=call["value"])
    np.savez(tool.folder / "half.npz", q=call["query"], out=call["output"])
    (tool.folder / "cut.npz").write_bytes((tool.folder / "good.npz").read_bytes()[:900])
    texts = {
        "absent.npz": "No such file",
        "twice.npz": "query and q both mean q",
        "inputs.npz": "it has no output to judge",
        "half.npz": "it has no k, but only: q, out",
        "cut.npz": "it cannot be read as .npz",
        "old.h5": "--keys is for .safetensors",
    }
    done = tool("check", *texts, "good.npz", "--keys", KEYS, status=2)
    assert "1 passed" in done.out and "Traceback" not in done.err
    assert all(f"{name}: {text}" in done.err for name, text in texts.items())


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("check call.npz --keys causal", "'causal' is not key=value"),
        ("check call.npz --keys q=absent", "nothing called absent"),
        ("check call.npz --python absent", "there is no program 'absent'"),
        ("check call.npz --python /bin/true", "Python stopped before"),
        ("run --kernel cpu --keys causal=1", "--keys describes the files of --inputs"),
        ("explain --kernel cpu --case dtype=fp16,sq=4,d=8 --keys causal=1", "--keys describes a"),
    ],
)
def test_bad_flags_are_refused(tool, call, arguments, text):
    np.savez(tool.folder / "call.npz", **call)
    assert text in tool(*arguments.split(), status=2).err
