"""A kernel that compiles for longer than the default limit on a call has not hung."""

import pytest

KERNEL = """
import os, subprocess, time
import attncheck, numpy as np

warm = False

@attncheck.kernel("numpy", grad=False)
def f(q, k, v, p):
    global warm
    {delay}
    warm = True
    if p.sq == 9:
        os.abort()
    e = np.exp(q.astype(float) @ k.swapaxes(2, 3) * p.scale)
    return (e @ v / e.sum(3, keepdims=True)).astype(q.dtype)
"""
COMPILER = "subprocess.run(['timeout', '75', 'sh', '-c', 'while :; do :; done'])"


@pytest.mark.parametrize(
    ("delay", "last"),
    [
        pytest.param("if p.sq == 10 and not warm: time.sleep(75)", None, id="in-a-new-worker"),
        pytest.param(f"if p.sq == 11: {COMPILER}", None, id="busy-on-a-later-shape"),
        pytest.param("if p.sq == 11: time.sleep(1000)", "hang", id="idle-on-a-later-shape"),
    ],
)
@pytest.mark.nightly
def test_only_a_warm_worker_that_is_idle_has_hung(tool, delay, last):
    (tool.folder / "jit.py").write_text(KERNEL.format(delay=delay))
    cases = [f"--case=dtype=fp32,sq={sq},d=8" for sq in (8, 9, 10, 11)]
    outcome = tool.run("jit.py:f", *cases, status=1)
    assert [case["cause"] for case in outcome.cases] == [None, "crash", None, last]
