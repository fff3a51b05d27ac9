"""Small networks from transformers, with random weights. Each is (module, keyword arguments)."""

import torch
import transformers as hf

_TEXT = {"vocab_size": 50, "num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 32}


def _tokens():
    ids = torch.randint(1, 50, (2, 12))
    mask = (torch.arange(12) < torch.tensor([[12], [9]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def _images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([1, 0, 2, 1])}


def gpt2(**options):
    config = hf.GPT2Config(**_TEXT, n_positions=16, bos_token_id=1, eos_token_id=2, **options)
    return hf.GPT2LMHeadModel(config), _tokens()


def llama(**options):
    config = hf.LlamaConfig(**_TEXT, intermediate_size=48, num_key_value_heads=2, **options)
    return hf.LlamaForCausalLM(config), _tokens()


def bert(**options):
    return hf.BertForMaskedLM(hf.BertConfig(**_TEXT, intermediate_size=48, **options)), _tokens()


def vit(**options):
    sizes = {"intermediate_size": 48, "image_size": 32, "patch_size": 8, "num_labels": 3}
    config = hf.ViTConfig(**_TEXT, **sizes, hidden_dropout_prob=0.1, **options)
    return hf.ViTForImageClassification(config), _images()


def resnet(**options):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[3, 1], num_labels=3)
    return hf.ResNetForImageClassification(config), _images()


NETWORKS = {function.__name__: function for function in (gpt2, llama, bert, vit, resnet)}
