"""cuDNN, RNNs, attention, losses and optimizers, forward and backward."""

import torch
from parts import part, run_parts
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", requires_grad=True, **options)


def backward(output):
    loss = output.float().square().mean()
    loss.backward()
    loss.item()


def attend(backend):
    with sdpa_kernel(backend):
        query, key, value = (randn(2, 2, 40, 64, dtype=torch.float16) for _ in range(3))
        backward(functional.scaled_dot_product_attention(query, key, value, dropout_p=0.1, is_causal=True))


@part
def convolutions():
    backward(nn.Conv1d(4, 8, 3, dilation=2).cuda()(randn(2, 4, 21)))
    backward(nn.Conv2d(8, 8, 3, groups=8).cuda()(randn(2, 8, 9, 9)))
    backward(nn.ConvTranspose2d(4, 3, 3, stride=2).cuda()(randn(2, 4, 7, 7)))
    backward(nn.Conv3d(2, 4, 3).cuda()(randn(1, 2, 6, 6, 6)))


@part
def channels_last_in_mixed_precision():
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    with torch.autocast("cuda"):
        output = model.cuda().to(memory_format=torch.channels_last)(randn(2, 8, 12, 12))
    backward(output)


@part
def norms_and_resampling():
    for layer in (
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4),
        nn.LayerNorm(10),
        nn.RMSNorm(10),
        nn.AdaptiveAvgPool2d(3),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
        nn.ReflectionPad2d(2),
        nn.Unfold(3),
    ):
        backward(layer.cuda()(randn(2, 4, 10, 10)))
    backward(functional.grid_sample(randn(1, 2, 6, 6), randn(1, 4, 4, 2), align_corners=True))


@part
def recurrent_layers():
    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        backward(kind(8, 16, num_layers=2, dropout=0.1, bidirectional=True).cuda()(randn(5, 3, 8))[0])
    backward(nn.LSTMCell(8, 16).cuda()(randn(3, 8))[0])


@part
def packed_sequences():
    packed = nn.utils.rnn.pack_padded_sequence(randn(6, 3, 8), [4, 6, 2], enforce_sorted=False)
    backward(nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 16, proj_size=4).cuda()(packed)[0])[0])


@part
def plain_and_efficient_attention():
    attend(SDPBackend.MATH)
    attend(SDPBackend.EFFICIENT_ATTENTION)


@part
def flash_attention():
    if torch.cuda.get_device_capability() >= (8, 0):
        attend(SDPBackend.FLASH_ATTENTION)


@part
def cudnn_attention():
    if torch.cuda.get_device_capability() >= (9, 0):
        attend(SDPBackend.CUDNN_ATTENTION)


@part
def transformer_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 1).cuda()
    padding = torch.arange(9, device="cuda") >= torch.tensor([[9], [5]], device="cuda")
    backward(model(randn(2, 9, 32), src_key_padding_mask=padding))
    with torch.inference_mode():
        model.eval()(randn(2, 9, 32), src_key_padding_mask=padding).cpu()


@part
def losses_and_embeddings():
    labels = torch.randint(1, 10, (3, 4), device="cuda")
    backward(functional.cross_entropy(randn(3, 10, 4), labels, label_smoothing=0.1))
    backward(functional.ctc_loss(randn(12, 3, 10).log_softmax(2), labels, [12] * 3, [4] * 3))
    backward(nn.EmbeddingBag(10, 6).cuda()(labels))
    backward(nn.Embedding(10, 6, max_norm=1).cuda()(labels))


@part
def optimizers():
    for kind, options in (
        (torch.optim.SGD, {"momentum": 0.9, "foreach": True}),
        (torch.optim.AdamW, {"fused": True}),
        (torch.optim.Adam, {"capturable": True}),
        (torch.optim.RMSprop, {}),
    ):
        model, scaler = nn.Linear(9, 5).cuda(), torch.amp.GradScaler(init_scale=8)
        optimizer = kind(model.parameters(), lr=0.01, **options)
        for _ in range(2):
            optimizer.zero_grad()
            scaler.scale(model(randn(4, 9)).sum()).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()


@part
def cudnn_benchmarking():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True), torch.no_grad():
        nn.Conv2d(3, 4, 3).cuda()(randn(1, 3, 8, 8)).cpu()


run_parts(torch.cuda.synchronize)
