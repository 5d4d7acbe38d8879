"""The process that is kept between calls of assert_attention, and the progress that it shows."""

import gc
import io
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import attncheck
import numpy as np
import pytest
from attncheck import _bridge

ONES = np.ones((1, 1, 2, 4), np.float16)


def judged_by():
    """Makes an assertion, and returns the process that is kept afterwards."""
    assert attncheck.assert_attention(ONES, ONES, ONES, ONES)["status"] == "passed"
    return _bridge.idle.bridge.process


def test_one_process_serves_passes_failures_and_references():
    first = judged_by()
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(ONES, ONES, ONES, 2 * ONES)
    assert (attncheck.reference(ONES, ONES, ONES).values["o"] == 1).all()
    assert judged_by() is first


def test_another_takes_over_after_an_error_a_kill_or_a_large_call():
    first = judged_by()
    with pytest.raises(ValueError, match="but must be"):
        attncheck.assert_attention(ONES, ONES, ONES, ONES[..., :3])
    second = judged_by()
    second.kill()
    second.wait()
    third = judged_by()
    wide = np.ones((1, 1024, 2, 256), np.float16)
    attncheck.assert_attention(wide, wide, wide, wide)
    assert len({first, second, third, judged_by()}) == 4 and third.returncode is not None


def test_an_interrupted_call_leaves_no_answer_for_the_next(monkeypatch):
    first = judged_by()

    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_bridge, "Progress", interrupt)
        attncheck.assert_attention(ONES, ONES, ONES, 2 * ONES)
    assert first.returncode is not None and judged_by() is not first


def test_each_thread_has_its_own_which_ends_with_it():
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(judged_by).result()
        assert judged_by() is not theirs
    gc.collect()
    assert theirs.returncode is not None


def test_a_fork_leaves_its_parents_process_alone():
    ours = judged_by()
    if not (child := os.fork()):
        try:
            os._exit(int(judged_by().pid == ours.pid))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and judged_by() is ours


def test_a_capture_goes_to_the_folder_that_the_caller_is_in_now(tmp_path, monkeypatch):
    judged_by()
    monkeypatch.chdir(tmp_path)
    attncheck.capture("call.h5", ONES, ONES, ONES)
    assert (tmp_path / "call.h5").exists()


@pytest.mark.parametrize(
    ("terminal", "shown"),
    [
        (False, ["50%"]),
        (True, ["5%", "50%", "55%"]),
    ],
)
def test_progress_is_a_status_line_or_a_line_every_ten_seconds(monkeypatch, terminal, shown):
    stderr = io.StringIO()
    # A user's own log need not be a whole file.
    more = {"isatty": lambda: True} if terminal else {}
    monkeypatch.setattr(
        "sys.stderr", SimpleNamespace(write=stderr.write, flush=stderr.flush, **more)
    )
    progress = _bridge.Progress()
    for seconds in (1, 10, 11):
        progress.show(seconds, seconds / 20)
    assert [word for word in stderr.getvalue().split() if "%" in word] == shown
