"""assert_attention on packed and paged batches, as FlashAttention's functions take them."""

import attncheck
import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.standard_normal(shape).astype(np.float16)


def starts(lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def attend(q, k, v, do=None):
    """One sequence of [tokens, heads, dim], causal at the bottom right."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    s = np.einsum("ihd,jhd->hij", q, k) / 4
    s = np.where(np.tri(len(q), len(k), len(k) - len(q), dtype=bool), s, -np.inf)
    lse = np.log(np.exp(s).sum(2))
    p = np.exp(s - lse[..., None])
    results = {"out": np.einsum("hij,jhd->ihd", p, v), "lse": lse.T}
    if do is not None:
        dp = np.einsum("ihd,jhd->hij", do, v)
        ds = p * (dp - (p * dp).sum(2, keepdims=True)) / 4
        results["dq"], results["dk"] = (
            np.einsum("hij,jhd->ihd", ds, k),
            np.einsum("hij,ihd->jhd", ds, q),
        )
    return results


def joined(parts):
    parts = list(parts)
    results = {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}
    lse = results.pop("lse").T.astype(np.float32)
    return {name: x.astype(np.float16) for name, x in results.items()} | {"lse": lse}


def packed(qlens=(5, 0, 20), kvlens=(9, 4, 20)):
    i, j = starts(qlens), starts(kvlens)
    q, do, k, v = (draw(n, 2, 16) for n in (i[-1], i[-1], j[-1], j[-1]))
    pieces = (np.split(x, at[1:-1]) for x, at in ((q, i), (k, j), (v, j), (do, i)))
    given = {"q": q, "k": k, "v": v, "do": do, "cu_seqlens_q": i, "cu_seqlens_k": j}
    return given | joined(map(attend, *pieces)) | {"causal": True, "align": "br"}


def paged(lengths=(11, 4, 8), table=((3, 0, 6), (5, -1, -1), (3, 2, 99))):
    """The first page of two sequences is shared, and what no sequence uses is NaN."""
    q, k, v = draw(len(lengths), 1, 2, 16), draw(8, 4, 2, 16), draw(8, 4, 2, 16)
    k[[1, 4, 7]] = v[6, 3] = np.nan
    keys, values = (
        [
            x[list(row[: -(-n // 4)])].reshape(-1, 2, 16)[:n]
            for row, n in zip(table, lengths, strict=True)
        ]
        for x in (k, v)
    )
    out = joined(map(attend, q, keys, values))["out"][:, None]
    given = {"q": q, "k": k, "v": v, "out": out, "axes": "bshd"}
    return given | {"page_table": np.array(table), "cache_seqlens": np.array(lengths)}


def test_a_packed_batch_is_judged_in_both_passes():
    call = packed()
    record = attncheck.assert_attention(**call, max_seqlen_q=20, max_seqlen_k=20, accuracy="exact")
    assert "qlens=5:0:20,kvlens=9:4:20" in record["case"]
    assert set(record["tensors"]) == {"o", "lse", "dq", "dk"}
    call["dk"][9 + 4 + 7, 1] *= -1
    with pytest.raises(AssertionError, match=r"budget: dk\ndk\[2, 1, 7, "):
        attncheck.assert_attention(**call)


def test_sequences_that_see_each_other_fail():
    call = packed((6, 7), (6, 7))
    tensors = {name: call[name] for name in "qkv"}
    attncheck.assert_attention(**tensors, out=call["out"], cu_seqlens=[0, 6, 13], causal=True)
    merged = joined([attend(**tensors)])["out"]
    with pytest.raises(AssertionError, match="only sequence 1"):
        attncheck.assert_attention(**tensors, out=merged, cu_seqlens=[0, 6, 13], causal=True)


def test_a_failure_at_the_top_left_suggests_the_other_corner():
    with pytest.raises(AssertionError, match="give align='br'"):
        attncheck.assert_attention(**{n: x for n, x in packed().items() if n != "align"})


def test_used_lengths_leave_gaps_unread():
    call = packed()
    for name in ("k", "v", "dk"):
        call[name] = np.insert(call[name], [9, 9], np.nan, axis=0)
    call |= {"cu_seqlens_k": [0, 11, 15, 35], "seqused_k": [9, 4, 20]}
    assert "kvlens=9:4:20" in attncheck.assert_attention(**call)["case"]


def test_pages_are_read_through_their_table():
    call = paged()
    assert "kvlens=11:4:8" in attncheck.assert_attention(**call)["case"]
    by_head = {name: call[name].swapaxes(1, 2) for name in ("q", "k", "v", "out")}
    attncheck.assert_attention(**call | by_head | {"axes": "bhsd"})
    tokens = {name: call[name][:, 0] for name in ("q", "out")}
    attncheck.assert_attention(**call | tokens | {"axes": None}, cu_seqlens_q=[0, 1, 2, 3])
    call["page_table"][2, 1] = 0
    with pytest.raises(AssertionError, match="only sequence 2"):
        attncheck.assert_attention(**call)


def test_scales_and_new_tokens_follow_their_pages():
    call = paged()
    scale = (2.0 ** RANDOM.integers(-6, -3, (8, 4, 2))).astype(np.float32)
    codes = {name: RANDOM.integers(-100, 100, (8, 4, 2, 16)).astype(np.int8) for name in "kv"}
    decoded = {name: (x * scale[..., None]).astype(np.float16) for name, x in codes.items()}
    call = {name: x for name, x in call.items() if name != "out"}
    out = attncheck.reference(**call | decoded).values["o"].astype(np.float16)
    call |= codes | {"out": out, "kvdtype": "int8", "k_scale": scale, "v_scale": scale}
    newest = codes["k"][[6, 5, 2], [2, 3, 3], None]
    attncheck.assert_attention(**call, k_new=newest)
    with pytest.raises(AssertionError, match="was not appended: k of sequence 0"):
        attncheck.assert_attention(**call, k_new=newest[::-1])
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(**call | {"v_scale": scale[::-1]})


def test_a_batch_of_more_sequences_than_a_case_has_is_judged_in_groups():
    call = packed([2] * 150, RANDOM.integers(3, 9, 150))
    assert len(attncheck.assert_attention(**call)["groups"]) == 3
    call["out"][2 * 140] += 0.1
    with pytest.raises(AssertionError, match=r"(?s)in sequences 128 to 149.*o\[12, "):
        attncheck.assert_attention(**call)
    with pytest.raises(ValueError, match="dsink must have a row for each"):
        attncheck.assert_attention(**call, sink=np.zeros(2), dsink=np.zeros(2))


def test_a_capture_of_a_packed_batch_replays(tool):
    attncheck.capture(tool.folder / "call.h5", **packed())
    assert "1 passed" in tool("check", "call.h5").out
    assert "1 passed" in tool.run("cpu", "--inputs", "call.h5").out


@pytest.mark.parametrize(
    ("make", "change", "text"),
    [
        (packed, {"cu_seqlens_q": [5, 0, 20]}, "the start of each sequence"),
        (packed, {"cu_seqlens_k": [0, 9, 13, 34]}, "within the 33 tokens of k"),
        (packed, {"cu_seqlens_k": [0, 9, 33]}, r"k is .* must be|kvlens"),
        (packed, {"cu_seqlens_k": None}, "give cu_seqlens_k too"),
        (packed, {"cu_seqlens_q": [0.0, 5.0, 5.0, 25.0]}, "a list of integers"),
        (packed, {"cu_seqlens": [0, 5, 5, 25]}, "mean the same"),
        (packed, {"seqused_k": [10, 4, 20]}, "a length that fits"),
        (packed, {"qlens": [5, 0, 20]}, "already give qlens"),
        (packed, {"lse": np.zeros((25, 2))}, r"\[heads, tokens\] = \[2, 25\]"),
        (packed, {"out": draw(24, 2, 16)}, "has 25 tokens"),
        (packed, {"q": draw(1, 25, 2, 16)}, r"\[tokens, heads, dim\]"),
        (paged, {"cache_seqlens": None}, "number of keys as cache_seqlens"),
        (paged, {"cache_seqlens": [11, 5, 8]}, "uses page -1"),
        (paged, {"cache_seqlens": [13, 4, 8]}, "3 pages of 4 keys"),
        (paged, {"cache_seqlens": [11, 4]}, "3 rows, for 2 sequences"),
        (paged, {"dk": draw(8, 4, 2, 16)}, "no backward pass"),
    ],
)
def test_tables_that_do_not_fit_are_refused(make, change, text):
    with pytest.raises(ValueError, match=text):
        attncheck.assert_attention(**make() | change)
