"""Records the attention calls of one training step of GPT-2 or T5, for `check` and `run --inputs`.

pip install . transformers -r tests/frameworks/requirements.txt
python scripts/record_model.py gpt2 --dtype bfloat16 --out calls
attncheck run --kernel torch:math --inputs calls/*.h5
"""

import argparse
from pathlib import Path

import attncheck
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

MODELS = {
    "gpt2": ("openai-community/gpt2", AutoModelForCausalLM, 1024),
    "t5": ("google-t5/t5-small", AutoModelForSeq2SeqLM, 512),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    licence = Path(__file__).resolve().parents[1] / "LICENSE"
    parser.add_argument("--text", type=Path, default=licence, help="what the model reads")
    args = parser.parse_args()

    name, kind, tokens = MODELS[args.model]
    model = kind.from_pretrained(name, attn_implementation="sdpa").eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    text = args.text.read_text(encoding="utf-8")
    ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=tokens).input_ids
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def narrow(*arguments: object, **more: object) -> torch.Tensor:
        with torch.autocast("cpu", getattr(torch, args.dtype)):
            return sdpa(*arguments, **more).float()

    # Only attention runs in 16 bits, since few CPUs multiply them quickly.
    torch.nn.functional.scaled_dot_product_attention = narrow
    with attncheck.record_sdpa(args.out) as paths:
        # Summed over tokens, which keeps dO within fp16's range as loss scaling would.
        (model(ids, labels=ids).loss * ids.shape[1]).backward()
    print(*paths, sep="\n")


if __name__ == "__main__":
    main()
