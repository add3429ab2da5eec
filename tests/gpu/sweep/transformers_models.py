"""Small Transformers models with random weights: training, and generation with each kind of cache."""

import tempfile

import torch
import transformers
from parts import part, run_parts

SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def tokens():
    return torch.randint(3, 128, (2, 10), device="cuda")


def llama():
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, pad_token_id=0)
    return transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16)


def train(model):
    loss = model.train()(input_ids=tokens(), labels=tokens()).loss
    loss.backward()
    loss.item()


def generate(model, **options):
    prompt = tokens()
    model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=3, **options).cpu()


@part
def decoder_with_recomputation():
    model = llama()
    model.gradient_checkpointing_enable()
    train(model)


@part
def sampling_and_beam_search():
    generate(llama(), do_sample=True, top_k=10, top_p=0.9, repetition_penalty=1.2)
    generate(llama(), num_beams=2)


@part
def static_cache():
    generate(llama(), cache_implementation="static", disable_compile=True)


@part
def offloaded_cache():
    # Transformers 5.17 uploads a layer that may still be on its way down. Later versions have this wait themselves.
    prefetch = transformers.Cache.prefetch

    def prefetch_after_offload(cache, *arguments):
        cache.prefetch_stream.wait_stream(torch.cuda.default_stream())
        prefetch(cache, *arguments)

    transformers.Cache.prefetch = prefetch_after_offload
    generate(llama(), cache_implementation="offloaded")


@part
def encoder():
    train(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)).cuda())


@part
def encoder_and_decoder():
    config = transformers.T5Config(
        vocab_size=128, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).cuda()
    train(model)
    generate(model)


@part
def mixture_of_experts():
    config = transformers.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=4)
    train(transformers.MixtralForCausalLM(config).to("cuda", torch.bfloat16))


@part
def saved_and_loaded():
    with tempfile.TemporaryDirectory() as folder:
        llama().save_pretrained(folder)
        generate(transformers.LlamaForCausalLM.from_pretrained(folder).cuda())


run_parts(torch.cuda.synchronize)
