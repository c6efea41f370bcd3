"""Checks that the example gives the tokens and the text that transformers gives.

compare.py PROGRAM FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPTS = ["The meaning of life is", "A", "Crème brûlée, 東京 and a small cup of coffee: " * 8]
NEW_TOKENS = 40


def compare(program: str, folder: str, tokenizer: Any, *flags: str) -> None:
    model: Any = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    for text in PROMPTS:
        prompt = tokenizer(text, return_tensors="pt")
        expected = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0].tolist()
        ids = prompt.input_ids[0].tolist()
        command = [program, *flags, folder, str(NEW_TOKENS), *map(str, ids)]
        tokens, _, spelled = subprocess.check_output(command, encoding="utf-8").partition("\n")
        assert ids + [int(token) for token in tokens.split()] == expected, (
            tokens,
            expected[len(ids) :],
        )
        if Path(folder, "vocab.json").exists():
            assert (
                spelled == tokenizer.decode(expected, clean_up_tokenization_spaces=False) + "\n"
            ), spelled
        print(f"{len(ids)} tokens and {len(expected) - len(ids)} more: the same")


def main(program: str, folder: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    compare(program, folder, tokenizer)
    print("in bf16, in shards")
    with tempfile.TemporaryDirectory() as shards:
        GPT2LMHeadModel.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(
            shards, max_shard_size="50MB"
        )
        assert Path(shards, "model.safetensors.index.json").exists()
        compare(program, shards, tokenizer)
        print("and held in bf16")
        compare(program, shards, tokenizer, "--bf16")


if __name__ == "__main__":
    main(*sys.argv[1:])
