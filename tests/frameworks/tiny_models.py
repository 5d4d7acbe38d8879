"""Small random Transformers models, what the tests run them on, and a stand-in for flash-attn."""

import torch
from stand_ins.plain import attend
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM
from transformers import modeling_flash_attention_utils as flash_utils
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

WINDOW = 5
# Each applies where the family's config defines it. Weights are large enough for scores to matter.
SETTINGS = {
    "vocab_size": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.15,
    "init_std": 0.15,
    "sliding_window": WINDOW,
    "use_sliding_window": True,
    "max_window_layers": 1,
    "local_attention": 2 * WINDOW,
    "attention_chunk_size": WINDOW,
    "query_pre_attn_scalar": 24,
    "attention_multiplier": 0.3,
    "image_size": 16,
    "patch_size": 4,
    "word_embed_proj_dim": 64,
    "mamba_n_heads": 8,
    "mamba_d_ssm": 128,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
    "vocab_size_per_layer_input": 64,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "n_group": 1,
    "topk_group": 1,
    **dict.fromkeys(("attention_dropout", "attention_probs_dropout_prob", "attn_pdrop"), 0.0),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk"), 2),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_dim", "hidden_dim"), 32),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 32),
}


def tiny_config(family, **changes):
    default = AutoConfig.for_model(family)
    fields = default.to_dict()
    names = {name: default.attribute_map.get(name, name) for name in SETTINGS}
    settings = {names[name]: x for name, x in SETTINGS.items() if names[name] in fields}
    if kinds := list(dict.fromkeys(fields.get("layer_types") or ())):
        if kinds == ["full_attention"] and "use_sliding_window" in fields:
            kinds.append("sliding_attention")
        settings["layer_types"] = [kinds[0], kinds[-1]]
    if fields.get("kv_lora_rank") and "num_key_value_heads" in fields:
        settings["num_key_value_heads"] = SETTINGS["num_attention_heads"]
    if fields.get("attn_logit_softcapping"):
        settings["attn_logit_softcapping"] = 2.0
    return AutoConfig.for_model(family, **settings | changes)


def tiny(family, implementation="sdpa", dtype=torch.float32, head=True, **changes):
    torch.manual_seed(0)
    auto = AutoModelForCausalLM
    if not head or family not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        auto = AutoModel
    model = auto.from_config(tiny_config(family, **changes), attn_implementation="eager")
    # Transformers would refuse flash-attn here, since it is not installed.
    model.config._attn_implementation = implementation
    if model.can_generate():
        model.generation_config.eos_token_id = None
    return model.to(dtype).eval()


def batch(side="left", length=12):
    ids = torch.randint(3, 64, (2, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    if side:
        mask[1, slice(0, 3) if side == "left" else slice(-3, None)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def train(model, **inputs):
    """The loss reads padding too, as that of a careless user does."""
    model.zero_grad()
    out = model.train()(**inputs)[0].float()
    out.backward(torch.randn(out.shape, generator=torch.Generator().manual_seed(2)))
    model.eval()
    return [out, *(p.grad for p in model.parameters() if p.grad is not None)]


def generate(model, inputs=None, tokens=3, **options):
    return model.generate(**inputs or batch(), max_new_tokens=tokens, do_sample=False, **options)


def flash_attn_func(
    q,
    k,
    v,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    s_aux=None,
):
    left, right = (None if side < 0 else side for side in window_size)
    # It computes in float64, which autocast leaves alone.
    rows = [
        attend(*x, softmax_scale, left, 0 if causal else right, cap=softcap, sink=s_aux)[0]
        for x in zip(q, k, v, strict=True)
    ]
    return torch.stack(rows).to(q.dtype)


def flash_attn_varlen_func(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q=None,
    max_seqlen_k=None,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    s_aux=None,
):
    sizes_q, sizes_k = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    parts = zip(
        q[None].split(sizes_q, 1), *(x[None].split(sizes_k, 1) for x in (k, v)), strict=True
    )
    options = (dropout_p, softmax_scale, causal, window_size, softcap, s_aux)
    return torch.cat([flash_attn_func(*part, *options)[0] for part in parts])


def use_flash_stand_in(setattr):
    """Transformers' own layer over flash-attn then runs, with its unpadding and its packing."""
    functions = (flash_attn_func, flash_attn_varlen_func, None)
    padding = (flash_utils._pad_input, flash_utils._unpad_input)
    setattr(flash_utils, "_lazy_imports", lambda *args, **kwargs: functions + padding)
