"""Shell completion."""

import re
import shlex

import pytest
from guides import shell


def offered(tool, line):
    return tool("complete", line).out.split()


@pytest.mark.parametrize(
    ("line", "candidates"),
    [
        ("attncheck co", "completion"),
        ("attncheck b", ""),
        ("attncheck --v", "--version"),
        ("attncheck  run --ke", "--keys --keep-passes --kernel"),
        ("attncheck check --ke", "--keys"),
        ("attncheck run --suite auto-f", "auto-full auto-few"),
        ("attncheck run --suite=sm", "--suite=smoke"),
        (
            "attncheck run --kernel fault:window-left",
            "fault:window-left-wide fault:window-left-narrow",
        ),
        ("attncheck selftest --fault output-tr", "output-truncated"),
        ("attncheck check --habits scale16,fa3", "scale16,fa3-h100"),
        ("attncheck run --undefined e", "empty-rows"),
        ("attncheck qualify --profile inf", "inference-1 inference-2"),
        ("attncheck run --out ", ""),
        ("attncheck nonsense --", ""),
        ("attncheck", ""),
    ],
)
def test_what_is_offered(tool, line, candidates):
    assert sorted(offered(tool, line)) == sorted(candidates.split())


def test_the_values_that_are_listed_by_hand_are_those_that_the_commands_take(tool):
    case = "--case=dtype=bf16,sq=1,d=1"
    for command, option in [
        (["check", "x.h5"], "--accuracy"),
        (["check", "x.h5"], "--lse-base"),
        (["run", "--kernel=cpu", case], "--merge"),
        (["run", "--kernel=cpu", case], "--strategy"),
        (["golden", case], "--reference"),
    ]:
        refusal = tool(*command, option, "?", status=2).err
        taken = re.search(r"one of: ([\w, -]+)", refusal)[1].split(", ")
        assert offered(tool, f"attncheck {command[0]} {option} ") == taken


@pytest.mark.parametrize(
    ("line", "word", "reply"),
    [
        ("attncheck run --kernel torch:fl", "fl", "flash flex"),
        ("attncheck run --suite=sm", "sm", "smoke"),
        ("attncheck ru", "ru", "run"),
    ],
)
def test_bash_gets_only_what_follows_its_own_break_in_the_word(tool, line, word, reply):
    script = f"""source <(attncheck completion bash)
        COMP_LINE={shlex.quote(line + " --later")} COMP_POINT={len(line)}
        $(complete -p attncheck | grep -o '_attncheck') attncheck {word}
        echo "${{COMPREPLY[@]}}" """
    assert shell(tool, script).stdout == f"{reply}\n"


def test_an_unknown_shell_is_refused(tool):
    assert "bash, zsh, fish" in tool("completion", "tcsh", status=2).err
    assert "name one shell" in tool("completion", status=2).err
