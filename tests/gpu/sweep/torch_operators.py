"""cuFFT, cuSPARSE, random numbers, sorting and indexing through PyTorch."""

import torch
from parts import part, run_parts
from torch import distributions, fft


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def mostly_zeros():
    return randn(32, 32) * (randn(32, 32) > 1)


@part
def fourier_transforms():
    for length in (64, 100, 127):
        x = randn(3, length)
        torch.testing.assert_close(fft.irfft(fft.rfft(x), length), x, atol=1e-3, rtol=1e-3)
    fft.ifft2(fft.fft2(randn(2, 16, 24, dtype=torch.complex128))).cpu()
    fft.fftshift(fft.rfftn(randn(8, 8, 8))).cpu()
    torch.backends.cuda.cufft_plan_cache.clear()


@part
def spectrogram():
    signal, window = randn(1024, requires_grad=True), torch.hann_window(64, device="cuda")
    torch.istft(torch.stft(signal, 64, window=window, return_complex=True), 64, window=window).sum().backward()


@part
def sparse_coordinates():
    a = mostly_zeros().to_sparse()
    torch.sparse.mm(a, randn(32, 8)).cpu()
    torch.sparse.mm(a, a).to_dense().cpu()
    torch.sparse.softmax((a + a.t()).coalesce(), 1).to_dense().cpu()
    torch.sparse.sum(a, 0).to_dense().cpu()


@part
def sparse_rows():
    a = mostly_zeros().to_sparse_csr()
    (a @ randn(32, 8)).cpu()
    (a @ randn(32)).cpu()
    (a @ a + a).to_dense().cpu()
    torch.sparse.sampled_addmm(a, randn(32, 4), randn(4, 32)).values().cpu()
    a.to_sparse_csc().to_dense().cpu()


@part
def sparse_triangular_solve():
    upper = (mostly_zeros().triu(1) + torch.eye(32, device="cuda")).to_sparse_csr()
    torch.triangular_solve(randn(32, 2), upper).solution.cpu()


@part
def sparse_gradients():
    table = torch.nn.Embedding(50, 8, sparse=True).cuda()
    optimizer = torch.optim.SparseAdam(table.parameters())
    table(torch.randint(50, (20,), device="cuda")).sum().backward()
    optimizer.step()


@part
def continuous_distributions():
    one = torch.ones(5, device="cuda")
    for name in ("Normal", "Gamma", "Beta", "Laplace", "Cauchy", "LogNormal", "Weibull", "VonMises"):
        distribution = getattr(distributions, name)(one, one)
        distribution.log_prob(distribution.sample((7,))).cpu()
    distributions.Dirichlet(one).rsample((3,)).cpu()
    normal = distributions.MultivariateNormal(one, torch.diag(one))
    normal.log_prob(normal.rsample((4,))).cpu()
    distributions.kl_divergence(normal, normal).item()


@part
def discrete_distributions():
    odds = torch.full((6,), 0.3, device="cuda")
    for distribution in (
        distributions.Bernoulli(odds),
        distributions.Poisson(odds),
        distributions.Binomial(9, odds),
        distributions.Categorical(odds),
        distributions.Multinomial(5, odds),
    ):
        distribution.log_prob(distribution.sample((7,))).cpu()
    torch.randperm(1000, device="cuda").cpu()


@part
def sorting():
    for length in (20, 5000):
        x = randn(length)
        torch.searchsorted(x.sort(stable=True).values, x).cpu()
        x.topk(5).indices.cpu()
        x.round().unique(return_counts=True, return_inverse=True)[0].cpu()
        (x.median() + x.kthvalue(3).values + x.quantile(0.3) + x.round().mode().values).item()


@part
def scans_and_histograms():
    x = randn(7, 333)
    (x.cumsum(1) + x.cummax(0).values + x.logcumsumexp(1)).cpu()
    x.flatten().cumsum(0).cpu()
    x.histc(10).cpu()
    x.abs().long().flatten().bincount().cpu()


@part
def indexing():
    x, rows = randn(30, 7), torch.randint(30, (50,), device="cuda")
    x[x > 0].cpu()
    x.nonzero().cpu()
    x.index_put((rows,), x[rows], accumulate=True).index_add(0, rows, x[rows]).cpu()
    x[:, 0].scatter_reduce(0, rows, randn(50), "amax").cpu()
    x.repeat_interleave(rows[:30], dim=0).roll(3, 0).flip(1).cpu()
    torch.cat([x[1:], x[:0], x.t().contiguous().t()]).cpu()
    torch.cdist(x, x).cpu()


@part
def function_transforms():
    def function(x):
        return x.sin().square().sum()

    torch.vmap(torch.func.grad(function))(randn(4, 6)).cpu()
    torch.func.hessian(function)(randn(6)).cpu()


run_parts(torch.cuda.synchronize)
