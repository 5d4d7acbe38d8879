"""check_model, on small random models of Transformers and on real weights."""

import copy
import re
import shlex
import tempfile
from functools import partial

import pytest
import torch
import transformers
from attncheck import InconclusiveWarning, NotUnderstood, check_model
from attncheck._model_config import FAMILIES
from guides import follow
from model_mistakes import MISTAKES, PADDED, around, decode, gradients, prefill
from tiny_models import WINDOW, batch, generate, tiny, train, use_flash_stand_in
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, masking_utils

pytestmark = [
    pytest.mark.heavy,
    # Random weights leave the gradients of a head inconclusive now and then.
    pytest.mark.filterwarnings("ignore::attncheck.InconclusiveWarning"),
    pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile"),
]
nightly = partial(pytest.param, marks=pytest.mark.nightly)
FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16


def custom_attention(module, q, k, v, mask, scaling=None, **kwargs):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = torch.einsum("bhid,bhjd->bhij", q, k) * scaling
    weights = (scores if mask is None else scores + mask).float().softmax(-1).to(v.dtype)
    return torch.einsum("bhij,bhjd->bihd", weights, v), None


@pytest.fixture(autouse=True)
def implementations(monkeypatch, tmp_path):
    """`maskless` has no mask function, so Transformers gives it no mask at all."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    use_flash_stand_in(monkeypatch.setattr)
    for interface in (AttentionInterface, AttentionMaskInterface):
        monkeypatch.setattr(interface, "_global_mapping", dict(interface._global_mapping))
    AttentionInterface.register("custom", custom_attention)
    AttentionMaskInterface.register("custom", masking_utils.eager_mask)
    AttentionInterface.register("maskless", transformers.AttentionInterface()["sdpa"])


@pytest.fixture
def uncompiled():
    with torch.compiler.set_stance("force_eager"):
        yield


def places(calls):
    assert all(call.record["status"] == "passed" for call in calls)
    return [(call.step, call.layer, call.backward) for call in calls]


def forward(steps, layers=(0, 1)):
    return [(step, layer, False) for step in range(steps) for layer in layers]


def both_passes(layers=(0, 1)):
    return forward(1, layers) + [(0, layer, True) for layer in reversed(layers)]


def assert_passes(model, backward=True):
    kinds = getattr(model.config, "layer_types", None) or (None, None)
    layers = [
        n for n, kind in enumerate(kinds) if kind not in ("linear_attention", "conv", "mlp", "moe")
    ]
    inputs = batch()
    if model.dtype == FP16:
        # The padding token's embedding is zero, where the gradient of a norm would overflow.
        inputs["input_ids"] = batch(None)["input_ids"]
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.randn(2, 3, 16, 16).to(model.dtype)}
    with check_model(model) as calls, torch.set_grad_enabled(backward):
        train(model, **inputs) if backward else model(**inputs)
    assert places(calls) == (both_passes(layers) if backward else forward(1, layers))
    assert not backward or {"dq", "dk", "dv"} <= calls[-1].record["tensors"].keys()
    if model.can_generate():
        with check_model(model) as calls:
            generate(model)
        assert places(calls) == forward(3, layers)


@pytest.mark.parametrize(
    "family, implementation, dtype",
    [
        ("llama", "eager", FP32),
        ("llama", "sdpa", BF16),
        ("mistral", "custom", FP16),
        ("mistral", "sdpa", FP32),
        ("gemma2", "eager", BF16),
        ("gemma2", "flash_attention_2", BF16),
        ("gpt_oss", "eager", FP32),
        ("gpt2", "sdpa", FP32),
        ("deepseek_v2", "sdpa", BF16),
        ("modernbert", "sdpa", FP32),
    ],
    ids=str,
)
def test_a_correct_model_passes(family, implementation, dtype):
    assert_passes(tiny(family, implementation, dtype, head="bert" not in family))


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", [FP32, BF16, FP16], ids=str)
@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_each_known_family_passes(family, dtype):
    # MobileBERT has no norms, so larger weights saturate its softmax and nothing can be tested.
    changes = {"initializer_range": 0.08} if family == "mobilebert" else {}
    model = tiny(family, "eager", dtype, head=not FAMILIES[family].encoder, **changes)
    assert_passes(model)
    # Transformers refuses a softcap under SDPA.
    if model._supports_sdpa and not getattr(model.config, "attn_logit_softcapping", None):
        model.set_attn_implementation("sdpa")
        assert_passes(model)


@pytest.mark.parametrize("family", ["gemma2", nightly("llama"), nightly("mistral")])
def test_flex_attention_passes(family, uncompiled):
    # PyTorch has no backward pass for it on a CPU.
    assert_passes(tiny(family, "flex_attention"), backward=False)


@pytest.mark.nightly
def test_compiled_flex_attention_passes(tmp_path, monkeypatch):
    # A cache that was filled with fewer threads crashes it; see docs/findings.md.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = tiny("mistral", "flex_attention")
    with check_model(model) as calls:
        prefill(model)
    assert places(calls) == forward(1)


# For each mistake: the first call that it spoils, in Qwen2, whose layer 1 alone has a window.
FIRST_WRONG = {
    "dropped padding": (0, 0, "forward"),
    "lost window": (1, 0, "forward"),
    "window one too wide": (1, 0, "forward"),
    "sees the next token": (0, 0, "forward"),
    "wrong scale": (1, 0, "forward"),
    "dynamic cache off by one": (0, 1, "forward"),
    "static cache off by one": (0, 1, "forward"),
    "sliding cache off by one": (1, 1, "forward"),
    "beams not reordered": (0, 2, "forward"),
    "halved dK": (1, 0, "backward"),
}


def assert_caught(tool, model, plant, run, place):
    with (
        plant(model),
        pytest.raises(AssertionError) as caught,
        check_model(model, folder=tool.folder),
    ):
        run(model)
    text = str(caught.value)
    assert re.match(r"layer {} \(\S+\), step {}, {} pass:\n".format(*place), text), text
    command = shlex.split(text.partition("replay it with: attncheck ")[2])
    replay = tool(*command, status=1)
    assert re.search(r"outside the error budget: .*", text)[0] in replay.out
    return text


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize(
    "implementation, dtype",
    [("sdpa", BF16), nightly("eager", FP32), nightly("custom", FP16)],
    ids=str,
)
def test_a_mistake_is_caught_where_it_is_made(tool, mistake, implementation, dtype):
    model = tiny("qwen2", implementation, dtype)
    plant, run = MISTAKES[mistake]
    with check_model(model):
        run(model)
    assert_caught(tool, model, plant, run, FIRST_WRONG[mistake])


@pytest.mark.parametrize("mistake", ["dropped padding", "lost window", "wrong scale"])
@pytest.mark.parametrize("implementation", ["flash_attention_2", nightly("flex_attention")])
def test_a_mistake_is_caught_with_no_dense_mask(tool, mistake, implementation, uncompiled):
    model = tiny("qwen2", implementation, BF16)
    assert_caught(tool, model, *MISTAKES[mistake], FIRST_WRONG[mistake])


def test_a_latent_cache_is_followed(tool):
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 40.0, "mscale_all_dim": 0.7}
    model = tiny("deepseek_v2", rope_parameters=rope)
    with check_model(model) as calls:
        decode(model, cache_implementation="static")
    assert places(calls) == forward(3)
    assert_caught(tool, model, *MISTAKES["dynamic cache off by one"], (0, 1, "forward"))


def test_an_implementation_registered_without_a_mask_loses_padding():
    model = tiny("llama", "maskless")
    with check_model(model):
        model(**batch(None))
    with pytest.raises(AssertionError, match="was given no mask"), check_model(model):
        prefill(model)


@pytest.mark.parametrize("family, feature", [("gemma2", "softcap=2"), ("gpt_oss", "sink")])
def test_an_implementation_that_ignores_a_feature_is_caught(family, feature):
    model = tiny(family, "custom")
    with pytest.raises(AssertionError, match=f"case: .*{feature}"), check_model(model):
        prefill(model)


@pytest.mark.nightly
@pytest.mark.parametrize("family", ["qwen2_moe", "phimoe"])
def test_two_families_lose_their_windows_under_flash_attention(family):
    """A fault in Transformers. The first assertion shows it without attncheck."""
    model = tiny(family, "flash_attention_2")
    unwindowed = tiny(family, "eager", sliding_window=1000)
    torch.testing.assert_close(prefill(model), prefill(unwindowed))
    assert (prefill(model) - prefill(tiny(family, "eager"))).abs().max() > 0.1
    with pytest.raises(AssertionError, match="case: .*window=4:0"), check_model(model):
        prefill(model)


@pytest.mark.nightly
def test_doge_sees_the_future_under_flex_attention(uncompiled):
    """A fault in Transformers. The first assertion shows it without attncheck."""
    model = tiny("doge", "flex_attention")
    with torch.no_grad():
        first, second = (model(torch.tensor([[3, 4, last]])).logits[0, 0] for last in (5, 6))
    assert (first - second).abs().max() > 0.01
    with pytest.raises(AssertionError, match="layer 0"), check_model(model, like="llama"):
        prefill(model)


def test_a_failure_that_the_block_swallows_is_raised_at_its_end(tmp_path):
    model = tiny("llama", "maskless")
    with pytest.raises(AssertionError, match="step 0"), check_model(model, folder=tmp_path):
        with pytest.raises(AssertionError):
            prefill(model)
        model(**batch(None))


def test_the_model_computes_the_same_bits_and_is_left_as_it_was():
    model = tiny("gpt_oss", "eager")

    def state():
        hooks = [len(x._forward_hooks) + len(x._forward_pre_hooks) for x in model.modules()]
        patched = AttentionInterface.get_interface, transformers.Cache.update
        return hooks, patched, vars(model).keys() | vars(transformers.Cache).keys()

    def results():
        return [*train(model, **batch()), decode(model), torch.get_rng_state()]

    expected, before = results(), state()
    with check_model(model):
        got = results()
    assert all(torch.equal(a, b) for a, b in zip(got, expected, strict=True))
    assert state() == before


@pytest.mark.parametrize(
    "options",
    [
        {"cache_implementation": "static"},
        {"num_beams": 2},
        nightly({"use_cache": False}),
        nightly({"prefill_chunk_size": 5}),
        nightly(
            {"prompt_lookup_num_tokens": 3, "inputs": {"input_ids": torch.arange(20)[None] % 4 + 3}}
        ),
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_ways_to_generate_pass(options):
    model = tiny("qwen2")
    with check_model(model) as calls:
        generate(model, tokens=WINDOW, **options)
    assert places(calls) == forward(calls[-1].step + 1) and calls[-1].step > 0


def test_a_cache_may_be_copied_and_cropped():
    model, ids = tiny("llama"), batch(None)["input_ids"]
    with check_model(model) as calls, torch.no_grad():
        cache = copy.deepcopy(model(ids[:, :8]).past_key_values)
        cache.crop(-2)
        model(ids[:, 6:], cache=cache)
    assert places(calls) == forward(2) and "sq=6,skv=12" in calls[-1].record["case"]


def test_a_cache_that_miscounts_fails_though_the_outputs_are_right():
    model = tiny("llama")
    with (
        around(transformers.DynamicLayer, "get_seq_length", lambda f, x: f(x) and f(x) + 1),
        pytest.raises(AssertionError, match="counts 13 tokens, and it should hold 12"),
        check_model(model),
    ):
        generate(model, batch(None))


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize("side", ["left", nightly("right")])
def test_a_long_padded_batch_can_be_sampled(family, side):
    model, inputs = tiny(family, head=False), batch(side, 500)
    with check_model(model, sample=True) as calls:
        model(**inputs)
    assert places(calls) == forward(1) and "sample" in calls[0].record
    with (
        MISTAKES["wrong scale"][0](model),
        pytest.raises(AssertionError, match="layer 1"),
        check_model(model, sample=True),
    ):
        model(**inputs)


def test_packed_sequences_must_not_see_each_other():
    model = tiny("llama")
    inputs = {"input_ids": batch(None)["input_ids"], "position_ids": torch.arange(12)[None] % 7}
    with check_model(model) as calls:
        train(model, **inputs, use_cache=False)
    assert places(calls) == both_passes()
    with (
        around(masking_utils, "find_packed_sequence_indices", lambda *args: None),
        pytest.raises(AssertionError, match="position_ids pack several"),
        check_model(model),
    ):
        model(**inputs, use_cache=False)


@pytest.mark.parametrize("reentrant", [False, nightly(True)])
def test_checkpointed_layers_are_judged_in_both_passes(tool, reentrant):
    model = tiny("llama")
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    with check_model(model) as calls:
        train(model, **batch())
    assert set(places(calls)) == set(both_passes())
    assert_caught(tool, model, MISTAKES["halved dK"][0], gradients, (1, 0, "backward"))


def test_autocast_is_judged_in_its_own_dtype():
    model = tiny("llama")
    with check_model(model) as calls:
        with torch.autocast("cpu", BF16):
            loss = model(**batch(None)).logits.float().square().sum()
        loss.backward()
    assert places(calls) == both_passes() and "dtype=bf16" in calls[0].record["case"]


def test_a_backward_pass_that_overflowed_is_left_out_with_a_warning():
    model = tiny("llama")
    with pytest.warns(InconclusiveWarning, match="dO is not finite"), check_model(model) as calls:
        (model(**batch(None)).logits.sum() * torch.inf).backward()
    assert [call.record is None for call in calls] == [False, False, True, True]


def test_a_declaration_replaces_what_is_assumed():
    model = tiny("llama", "eager", BF16)
    with pytest.raises(AssertionError, match="outside"), check_model(model, accuracy="exact"):
        prefill(model)
    with pytest.raises(TypeError, match="no argument 'causal'"), check_model(model, causal=True):
        prefill(model)


def test_an_unknown_family_is_read_like_the_one_that_is_named():
    model = tiny("llama")
    model.config.model_type = "mine"
    with pytest.raises(NotUnderstood, match="'mine' is not known"), check_model(model):
        prefill(model)
    with check_model(model, like="llama") as calls:
        prefill(model)
    assert places(calls) == forward(1)
    with pytest.raises(AssertionError, match="like bert's"), check_model(model, like="bert"):
        prefill(model)
    with pytest.raises(ValueError, match="like must be one of"), check_model(model, like="lama"):
        prefill(model)


@pytest.mark.parametrize(
    "build, like, reason",
    [
        (lambda: torch.nn.MultiheadAttention(8, 2), None, "not a model of Transformers"),
        (lambda: torch.compile(tiny("llama")), None, "is compiled"),
        (lambda: tiny("t5", "eager"), "bert", "encoder-decoder"),
        (lambda: tiny("granite"), "llama", "Try like='granite'"),
        (lambda: tiny("llama"), "gemma2", "has no query_pre_attn_scalar"),
        (lambda: tiny("falcon", alibi=True), None, "ALiBi"),
        (lambda: tiny("bloom", "eager"), "llama", "never seen"),
        (lambda: tiny("gpt2", "eager", reorder_and_upcast_attn=True), None, "never seen"),
        (lambda: tiny("llama", sliding_window=4), None, "llama does not define"),
        (lambda: tiny("llama", attention_dropout=0.1).train(), None, "dropout of 0.1"),
        (lambda: tiny("llama", dtype=torch.float64), None, "float64"),
    ],
)
def test_a_model_that_is_not_understood_is_an_error(build, like, reason):
    model = build()
    with pytest.raises(NotUnderstood, match=reason), check_model(model, like=like):
        prefill(model)


IDS = PADDED["input_ids"]


@pytest.mark.parametrize(
    "run, reason",
    [
        (lambda m, cache: None, "nothing was judged"),
        (lambda m, cache: tiny("llama")(IDS), "nothing was judged"),
        (lambda m, cache: m(IDS, torch.zeros_like(IDS)), "nothing was judged"),
        (lambda m, cache: m(IDS, torch.ones(2, 1, 12, 12).bool()), "mask is 4-D"),
        (lambda m, cache: m(IDS, torch.full_like(IDS, 2)), "other than 0 and 1"),
        (lambda m, cache: m(IDS, cache=cache), "Fill it in the block"),
        (lambda m, cache: copy.deepcopy(m), "Copy it before the block"),
        (lambda m, cache: m.model.forward(IDS), "outside a call of the model"),
        (lambda m, cache: m(IDS, position_ids=torch.arange(12)[None] * 2), "position_ids jump"),
    ],
)
def test_a_block_that_is_not_understood_is_an_error(run, reason):
    model, cache = tiny("llama"), DynamicCache()
    model(IDS, cache=cache)
    with pytest.raises(NotUnderstood, match=reason), check_model(model):
        run(model, cache)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "implementation, dtype", [("eager", FP32), ("sdpa", FP32), ("sdpa", BF16)], ids=str
)
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_weights(tool, name, implementation, dtype):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [
        "The river rose all night, and by morning the lower road had gone.",
        "Two and two make",
    ]
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, attn_implementation=implementation, dtype=dtype
    )
    layers = range(model.config.num_hidden_layers)
    with check_model(model) as calls:
        model(**inputs, labels=labels).loss.backward()
    assert places(calls) == both_passes(layers)
    run = partial(generate, inputs=inputs, min_new_tokens=3)
    with check_model(model) as calls:
        run(model)
    assert places(calls) == forward(3, layers)
    for mistake, place in [
        ("dropped padding", (0, 0, "forward")),
        ("wrong scale", (layers[-1], 0, "forward")),
        ("dynamic cache off by one", (0, 1, "forward")),
    ]:
        assert_caught(tool, model, MISTAKES[mistake][0], run, place)


@pytest.mark.nightly
def test_the_guide_prints_what_is_shown(tool):
    follow(tool, "docs/models.md")
