"""The offloaded cache of transformers 5.17, on a small Llama with random weights.

Before version 5.20, the stream that prefetches a layer never waits for the one that computes.
"""

from functools import partial

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM


def two_steps(offloading):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 64}
    configuration = LlamaConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    model = LlamaForCausalLM(configuration).cuda().eval()
    cache = DynamicCache(config=configuration, offloading=offloading)
    with torch.no_grad():
        for length in (16, 1):
            model(torch.zeros(1, length, dtype=torch.long, device="cuda"), past_key_values=cache)
    torch.cuda.synchronize()


PROGRAMS = {
    "race reuse: the offloaded cache of transformers": partial(two_steps, offloading=True),
    "sound: the cache of transformers on the GPU": partial(two_steps, offloading=False),
}
