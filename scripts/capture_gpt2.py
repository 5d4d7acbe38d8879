"""Captures attention inputs from GPT-2, runs PyTorch's SDPA on them, and saves files for `check`.

pip install -r scripts/torch-requirements.txt
python scripts/capture_gpt2.py --out captures
build/attncheck check captures/*-math.h5 --accuracy exact
"""

import argparse
from pathlib import Path

import h5py
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
BACKENDS = {"math": SDPBackend.MATH, "flash": SDPBackend.FLASH_ATTENTION}


def record_step(text: str, tokens: int) -> list[dict[str, Tensor]]:
    """Q, K, V and dO of each layer, as [batch, head, sequence, dim], from one training step."""
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :tokens]
    projections: list[Tensor] = []
    outputs: list[Tensor] = []
    for block in model.transformer.h:
        block.attn.c_attn.register_forward_hook(lambda _, __, out: projections.append(out))
        block.attn.c_proj.register_forward_pre_hook(lambda _, args: outputs.append(args[0]))
    # Summed over tokens, which keeps dO within fp16's range as loss scaling would.
    loss = model(ids, labels=ids).loss * ids.shape[1]
    gradients = torch.autograd.grad(loss, outputs)

    def heads(x: Tensor) -> Tensor:
        return x.detach().unflatten(-1, (model.config.n_head, -1)).transpose(1, 2)

    return [
        dict(zip(("q", "k", "v", "do"), map(heads, (*qkv.chunk(3, -1), do)), strict=True))
        for qkv, do in zip(projections, gradients, strict=True)
    ]


def run_sdpa(inputs: dict[str, Tensor], backend: SDPBackend, lookahead: int) -> dict[str, Tensor]:
    q, k, v = (inputs[name].clone().requires_grad_() for name in "qkv")
    length = q.shape[2]
    mask = torch.ones(length, length, dtype=torch.bool).tril(lookahead) if lookahead else None
    with sdpa_kernel(backend):
        o = scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None)
    dq, dk, dv = torch.autograd.grad(o, (q, k, v), inputs["do"])
    return {"o": o.detach(), "dq": dq, "dk": dk, "dv": dv}


def save(path: Path, case: str, note: str, **groups: dict[str, Tensor]) -> None:
    with h5py.File(path, "w") as file:
        file.attrs["case"] = case
        file.attrs["note"] = note
        for group, tensors in groups.items():
            for name, x in tensors.items():
                # NumPy has no bf16. float32 holds both 16-bit types exactly.
                data = x.float().numpy()
                file.create_dataset(f"{group}/{name}", data=data, compression="gzip", shuffle=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    licence = Path(__file__).parent.parent / "LICENSE"
    parser.add_argument("--text", type=Path, default=licence, help="what the model reads")
    parser.add_argument("--tokens", type=int, default=1024, help="read at most this many")
    parser.add_argument("--layers", type=int, nargs="+", default=[0, 4, 11], choices=range(12))
    parser.add_argument("--heads", type=int, default=12, help="keep only the first this many")
    parser.add_argument(
        "--lookahead", type=int, default=0, help="plant a bug: let queries see this many keys ahead"
    )
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    layers = record_step(args.text.read_text(encoding="utf-8"), min(args.tokens, 1024))
    for layer in args.layers:
        for dtype_name, dtype in DTYPES.items():
            inputs = {name: x[:, : args.heads].to(dtype) for name, x in layers[layer].items()}
            for backend_name, backend in BACKENDS.items():
                path = args.out / f"layer{layer}-{dtype_name}-{backend_name}.h5"
                note = (
                    f"{MODEL} layer {layer}; PyTorch {torch.__version__} {backend_name}, on a CPU"
                )
                outputs = run_sdpa(inputs, backend, args.lookahead)
                save(path, f"dtype={dtype_name},causal=1", note, inputs=inputs, outputs=outputs)
                print(path)


if __name__ == "__main__":
    main()
