"""What the config of a Transformers model says that each layer's attention computes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._model_verdicts import NotUnderstood


def usual_scale(config: Any, d: int, layer: int) -> float:
    return float(d**-0.5)


def gemma_scale(config: Any, d: int, layer: int) -> float:
    return float(config.query_pre_attn_scalar**-0.5)


def granite_scale(config: Any, d: int, layer: int) -> float:
    return float(config.attention_multiplier)


def unit_scale(config: Any, d: int, layer: int) -> float:
    return 1.0


def yarn_scale(config: Any, d: int, layer: int) -> float:
    """DeepSeek applies YaRN's temperature to Q and K alike, through the scale."""
    rope = getattr(config, "rope_parameters", None) or {}
    stretch = 1 if rope.get("rope_type", "default") == "default" else max(rope.get("factor", 1), 1)
    return (1 + 0.1 * (rope.get("mscale_all_dim") or 0) * math.log(stretch)) ** 2 / math.sqrt(d)


def gpt2_scale(config: Any, d: int, layer: int) -> float:
    depth = layer + 1 if getattr(config, "scale_attn_by_inverse_layer_idx", False) else 1
    return (1 / math.sqrt(d) if config.scale_attn_weights else 1) / depth


@dataclass(frozen=True)
class Family:
    """What a config leaves unsaid."""

    encoder: bool = False  # it is causal only if the config has is_decoder
    scale: Callable[[Any, int, int], float] = usual_scale
    prescaled: bool = False  # the layer multiplies Q by its `scaling` before the call
    latent: bool = False  # its cache holds latents, from which the layer's expand_kv makes K and V


# A family may fix in its code what others have in their configs, so none is taken on trust.
MODEL_TYPES = {
    Family(): """afmoe apertus arcee biogpt bitnet cohere cohere2 cohere2_moe ctrl cwm ernie4_5
        ernie4_5_moe exaone4 exaone_moe falcon falcon_h1 flex_olmo flint gemma glm glm4 glm4_moe
        gpt_neox gpt_oss helium hunyuan_v1_dense hunyuan_v1_moe hy_v3 jais2 kolibri1 laguna lfm2
        lfm3 llama llama4_text mellum mimo_v2_flash minicpm5_moe minimax_m2 ministral ministral3
        mistral mixtral modernbert-decoder nanochat nemotron nemotron_h olmo olmo2 olmo3 olmo_hybrid
        olmoe persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text
        qwen3_moe qwen3_next seed_oss smollm3 solar_open stablelm starcoder2""",
    Family(scale=gemma_scale): "gemma2 gemma3_text vaultgemma",
    Family(scale=unit_scale): "gemma4_text gemma4_unified_text",
    Family(scale=granite_scale): """granite granite_swa granitemoe granitemoe_swa granitemoeshared
        hyperclovax""",
    Family(scale=gpt2_scale): "gpt2 gpt_bigcode",
    Family(scale=yarn_scale, latent=True): """axk1 bailing_hybrid deepseek_v2 deepseek_v3
        glm4_moe_lite minicpm3 youtu""",
    Family(prescaled=True): "opt",
    Family(encoder=True): """bert bert-generation camembert data2vec-text deit dinov2
        dinov2_with_registers distilbert electra ernie eurobert gte ijepa jina_embeddings_v3
        mobilebert modernbert nomic_bert roberta roberta-prelayernorm roc_bert vit vit_msn
        xlm-roberta xlm-roberta-xl""",
    Family(encoder=True, scale=unit_scale): "esm",
}
FAMILIES = {name: family for family, names in MODEL_TYPES.items() for name in names.split()}
# Any config accepts these, though the model of a family that does not define one may ignore it.
OPTIONAL = (
    "layer_types",
    "sliding_window",
    "attention_chunk_size",
    "attn_logit_softcapping",
    "use_bidirectional_attention",
)
# A config that has one of these fields gives its scale as the family beside it does.
SCALE_FIELDS = {
    "query_pre_attn_scalar": "gemma2",
    "attention_multiplier": "granite",
    "scale_attn_weights": "gpt2",
    "kv_lora_rank": "deepseek_v2",
}
WITHOUT_ATTENTION = ("linear_attention", "conv", "moe", "mlp")


@dataclass(frozen=True)
class Layer:
    index: int
    family: Family
    config: Any
    causal: bool
    window: tuple[int, int] | None
    chunk: int | None
    softcap: float | None

    def scale(self, module: Any, d: int) -> float:
        """What is still to be applied to the Q that the attention function gets."""
        applied = float(module.scaling) if self.family.prescaled else 1.0
        return self.family.scale(self.config, d, self.index) / applied


def family_of(config: Any, like: str | None) -> Family:
    name = config.model_type
    if like is not None and like not in FAMILIES:
        raise ValueError(f"like must be one of {', '.join(sorted(FAMILIES))}; not {like!r}")
    if getattr(config, "is_encoder_decoder", False):
        raise NotUnderstood(f"{name} is an encoder-decoder, and cross-attention is not supported")
    if parts := [part for part in config.sub_configs if getattr(config, part, None) is not None]:
        raise NotUnderstood(
            f"{name} is made of several models ({', '.join(parts)}), and how it masks each is "
            "not known. Check a part that can be called alone"
        )
    if getattr(config, "alibi", False):
        raise NotUnderstood(f"the config of {name} asks for ALiBi, whose slopes it does not give")
    if like is not None:
        for field, kin in SCALE_FIELDS.items():
            has = getattr(config, field, None) is not None
            if has != (FAMILIES[kin].scale is FAMILIES[like].scale):
                raise NotUnderstood(
                    f"the config has {field}, which {like} does not read. Try like='{kin}'"
                    if has
                    else f"the config has no {field}, which {like} needs"
                )
        return FAMILIES[like]
    if name not in FAMILIES:
        raise NotUnderstood(
            f"the family '{name}' is not known, so its config or its code may change attention in "
            "ways that would be missed. If its attention is that of a known family, name that "
            "one, as in like='llama' or like='bert'"
        )
    for field in OPTIONAL:
        if getattr(config, field, None) and not defines(type(config), field):
            raise NotUnderstood(
                f"the config has {field}={getattr(config, field)}, which {name} does not define, "
                "so it is not clear whether that is meant to apply"
            )
    return FAMILIES[name]


def defines(config_class: Any, field: str) -> bool:
    return hasattr(config_class, field) or hasattr(config_class(), field)


def layers_of(config: Any, like: str | None, causal: bool | None = None) -> dict[int, Layer]:
    """The layers that have attention. `causal` is the model's is_causal argument, if it got one."""
    family = family_of(config, like)
    if causal is None and family.encoder:
        causal = getattr(config, "is_decoder", False)
    elif causal is None:
        # Gemma 4's "vision" leaves text causal.
        both_ways = getattr(config, "use_bidirectional_attention", None) in (True, "all")
        causal = getattr(config, "is_causal", True) and not both_ways
    count = getattr(config, "num_hidden_layers", None)
    if not isinstance(count, int):
        raise NotUnderstood(f"the config of {config.model_type} has no num_hidden_layers")
    kinds = getattr(config, "layer_types", None)
    layers = {}
    for index in range(count):
        own = config.per_layer_config[index] if hasattr(config, "per_layer_config") else config
        size = getattr(own, "sliding_window", None)
        kind = kinds[index] if kinds else "sliding_attention" if size else "full_attention"
        window = chunk = None
        if kind in WITHOUT_ATTENTION:
            continue
        if kind == "sliding_attention" and size:
            # A causal window counts the query's own key. The other kind is a radius.
            window = (size - 1, 0) if causal else (size, size)
        elif kind == "chunked_attention" and causal and getattr(own, "attention_chunk_size", None):
            chunk = own.attention_chunk_size
        elif kind not in ("full_attention", "hybrid"):
            raise NotUnderstood(f"layer {index} is of type '{kind}', whose mask is not known here")
        softcap = getattr(own, "attn_logit_softcapping", None)
        layers[index] = Layer(index, family, own, bool(causal), window, chunk, softcap)
    if not layers:
        raise NotUnderstood(f"the config of {config.model_type} has no layer with attention")
    return layers
