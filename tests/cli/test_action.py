"""The GitHub Action, on a stand-in for the runner."""

from actions import ACTION, use_action

CASES = (
    "--case dtype=bf16,sq=40,d=16,causal=1,window=7:0\n--case 'dtype=fp16,sq=50,d=16,window=3:3'"
)
RAISING = """import attncheck


@attncheck.kernel("numpy")
def attention(q, k, v, p):
    raise ValueError(f"100%0A, of {p.sq}: wrong\\n::error::forged")
"""


def test_a_pass_leaves_a_summary_and_no_error(tool):
    job = use_action(tool, {"kernel": "cpu", "arguments": CASES})
    assert job.status == 0 and job.summary.startswith("### attncheck: passed")
    assert (job.outputs["passed"], job.outputs["failed"]) == ("2", "0")
    assert (
        job.annotations("error") == [] and (tool.folder / "attncheck-results/report.html").exists()
    )


def test_failures_with_one_diagnosis_make_one_annotation(tool):
    (tool.folder / "my, kernel.cu").touch()
    inputs = {"kernel": "fault:window-left-wide", "arguments": CASES, "source": "my, kernel.cu"}
    job = use_action(tool, inputs)
    (error,) = job.annotations("error")
    assert job.status == 1 and job.outputs["failed"] == "2" and "Failure 2 of 2" in job.summary
    assert error["title"] == "The window reaches one key too far to the left."
    assert error["file"] == "my, kernel.cu" and error["message"].startswith("2 cases fail")
    assert "\nreproduce: attncheck run --kernel fault:window-left-wide" in error["message"]


def test_a_python_kernel_is_annotated_at_its_definition_and_its_words_stay_text(tool):
    (tool.folder / "mine.py").write_text(RAISING)
    cases = " ".join(f"--case=dtype=fp32,sq={n},d=4" for n in range(1, 13))
    job = use_action(tool, {"kernel": "mine.py:attention", "arguments": cases})
    errors = job.annotations("error")
    assert len(errors) == 10 and "2 more kinds" in job.annotations("notice")[0]["message"]
    assert (errors[0]["file"], errors[0]["line"]) == ("mine.py", "5")
    assert "100%0A, of 1: wrong" in errors[0]["title"] and "\n::error::forged" not in job.log


def test_a_refused_run_does_not_report_an_earlier_one(tool):
    assert use_action(tool, {"kernel": "cpu", "arguments": CASES}).status == 0
    for inputs in ({"kernel": "cpu; touch ran"}, {"kernel": "cpu", "arguments": "'$(touch ran)"}):
        job = use_action(tool, inputs)
        assert job.status == 2 and job.summary == "" and len(job.annotations("error")) == 1
    assert not (tool.folder / "ran").exists()


def test_a_kernel_that_will_not_load_is_an_error_with_its_cause(tool):
    job = use_action(tool, {"kernel": "./absent.so"})
    (error,) = job.annotations("error")
    assert job.status == 3 and "no verdict" in error["title"] and "absent.so" in error["message"]


def test_with_no_kernel_it_only_installs(tool):
    job = use_action(tool, {})
    assert job.status == 0 and job.outputs.keys() == {"key"} and job.summary == ""


def test_the_folder_that_is_cached_is_the_one_that_holds_the_goldens():
    _, restore, judge, _ = ACTION["runs"]["steps"]
    assert restore["with"]["path"] == judge["env"]["ATTNCHECK_CACHE"]
