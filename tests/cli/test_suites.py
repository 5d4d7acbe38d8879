"""Suite files, filters, and the bundled kernels on the bundled suites."""

import pytest

SUITE = """\
# A comment.
define:
  - &small {sq: 8, d: "4"}
groups:
  - name: first
    catches: an example
    matrix:
      dtype: [bf16, float16]
      heads: [{hq: 2}, "hq=3, hkv=2", {hq: 4, hkv: 1}]
      rest: *small
    exclude:
      - hq=3
      - {dtype: fp16, hkv: 2}
  - name: second
    cases:
      - {<<: *small, dtype: fp32, sq: 9, window: 3:0}
      - dtype=bf16,hq=2,sq=8,d=4
"""
IDS = [
    "dtype=bf16,hq=2,sq=8,d=4",
    "dtype=bf16,hq=4,hkv=1,sq=8,d=4",
    "dtype=fp16,hq=4,hkv=1,sq=8,d=4",
    "dtype=fp32,sq=9,d=4,window=3:0",
]


def listed(tool, text, *args, encoding="utf-8", status=0):
    (tool.folder / "my.yaml").write_bytes(text.encode(encoding))
    return tool("list", "--suite", "my.yaml", *args, status=status)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_suite_is_its_matrices_less_their_exclusions(tool, encoding, newline):
    assert listed(tool, SUITE.replace("\n", newline), encoding=encoding).out.split() == IDS


@pytest.mark.parametrize(
    ("args", "wanted"),
    [
        (["--group", "second"], [3, 0]),
        (["--filter", "dtype=bf16,hkv=1"], [1]),
        (["--filter", "dtype=fp16", "--filter", "hq=1"], [2, 3]),
        (["--exclude", "hq=4"], [0, 3]),
    ],
)
def test_filters(tool, args, wanted):
    assert listed(tool, SUITE, *args).out.split() == [IDS[i] for i in wanted]


MANY = str(list(range(1, 100)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dtype: [", "dtyp: [", "line 8: unknown key: 'dtyp'"),
        ("float16", "int4", "line 8: dtype: 'int4' is not one of"),
        ("exclude:", "exlude:", "'exlude' is not one of"),
        ("      - hq=3\n", "", "line 5: group 'first': hq=3 is not a multiple of hkv=2"),
        ("rest: *small", "dtype: fp32", "line 10: dtype is given twice"),
        ("rest: *small", "rest: *large", "line 10: found undefined alias"),
        ("[bf16, float16]", "[]", "line 8: the list is empty"),
        ("hq=3\n", "b=1\n", "excludes all of its cases"),
        ("name: second", "catches: b", "a group needs a name"),
        ("{hq: 2}", "{hq: [1, 2]}", "hq takes a single value"),
        ("# A comment.", "a: 1\n---", "a second document"),
        ("[bf16, float16]", "[" * 5000, "nested over"),
        ("rest: *small", f"sq: {MANY}\n      d: {MANY}\n      b: {MANY}", "over 100000 cases"),
        ("&small {", "&small {<<: *small, ", "an alias is inside what it stands for"),
        (SUITE, "", "the file is empty"),
        (SUITE, "- a", "key: value"),
        ("    catches", "\tcatches", "indent with spaces, not tabs"),
        ("catches: an", "catches:\u00a0an", "no-break spaces"),
        ("# A comment.", "```yaml", "backticks"),
    ],
    ids=range(19),
)
def test_a_bad_suite_names_the_file_and_the_cause(tool, old, new, message):
    error = listed(tool, SUITE.replace(old, new), status=2).err
    assert "my.yaml: " in error and message in error


def test_unknown_names_list_the_known_ones(tool):
    assert "core, " in tool("list", "--suite", "smok", status=2).err
    assert "first, second" in listed(tool, SUITE, "--group", "third", status=2).err
    assert "No such file" in tool("list", "--suite", "none.yaml", status=2).err
    assert "give --suite or --case" in tool("list", status=2).err


def test_pairs_and_rotation(tool):
    suite = """
groups:
  - name: pairs
    pairs: [causal=1, "hq=2,hkv=1", hq=3, layout=qkv]
    rotate:
      rest: ["dtype=fp16,sq=8,d=4", "dtype=bf16,sq=8,skv=9,d=4"]
"""
    assert [case.replace("dtype=", "") for case in listed(tool, suite).out.split()] == [
        "fp16,sq=8,d=4,causal=1",
        "bf16,hq=2,hkv=1,sq=8,skv=9,d=4,causal=1",
        "fp16,hq=3,sq=8,d=4,causal=1",
        "fp16,sq=8,d=4,causal=1,layout=qkv",
        "fp16,hq=2,hkv=1,sq=8,d=4",
        "fp16,hq=2,hkv=1,sq=8,d=4,layout=qkv",
        "fp16,hq=3,sq=8,d=4",
        "fp16,hq=3,sq=8,d=4,layout=qkv",
        "fp16,sq=8,d=4,layout=qkv",
    ]
    assert "needs an fp8" in listed(tool, suite.replace("hq=3", "descale=head"), status=2).err
