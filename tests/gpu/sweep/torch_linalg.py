"""cuBLAS and cuSOLVER through PyTorch: single and batched, real and complex."""

import torch
from parts import part, run_parts
from torch import linalg

torch.set_default_device("cuda")


def matrices():
    """Positive definite ones. Small tensors are freed between them, so the pool holds stale addresses."""
    for shape, dtype in (((48, 48), torch.float32), ((3, 12, 12), torch.float64), ((16, 16), torch.complex64)):
        scratch = [torch.ones(size) for size in (1, 7, 130, 600)]
        del scratch
        factor = torch.randn(shape, dtype=dtype)
        yield factor @ factor.mH + shape[-1] * torch.eye(shape[-1], dtype=dtype)


@part
def products():
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        a, b = torch.randn(3, 33, 17, dtype=dtype), torch.randn(3, 17, 9, dtype=dtype)
        torch.baddbmm(a @ b, a, b).sum().item()
        torch.addmm(b[0, 0], a[0], b[0]).sum().item()
        torch.dot(a[0] @ b[0, :, 0], a[1, :, 0]).item()
    torch.einsum("bij,bjk,bkl->il", a, b, b.mT).cpu()


@part
def integer_and_float8_products():
    a = torch.randint(-5, 5, (32, 32), dtype=torch.int8)
    torch._int_mm(a, a.t()).cpu()
    if torch.cuda.get_device_capability() >= (8, 9):
        b, one = torch.randn(32, 32).to(torch.float8_e4m3fn), torch.ones(())
        torch._scaled_mm(b, b.t(), one, one, out_dtype=torch.bfloat16).cpu()


@part
def solve_and_invert():
    for a in matrices():
        torch.testing.assert_close(a @ linalg.solve(a, a), a, atol=0.1, rtol=0.1)
        linalg.inv(a).cpu()
        linalg.slogdet(a).logabsdet.cpu()


@part
def lu():
    for a in matrices():
        factors, pivots = linalg.lu_factor(a)
        linalg.lu_solve(factors, pivots, a).cpu()
        linalg.lu(a).U.cpu()


@part
def cholesky():
    for a in matrices():
        lower = linalg.cholesky(a)
        torch.cholesky_solve(a, lower).cpu()
        torch.cholesky_inverse(lower).cpu()
        linalg.solve_triangular(lower, a, upper=False).cpu()


@part
def qr_and_least_squares():
    for a in matrices():
        linalg.qr(a).Q.cpu()
        torch.ormqr(*torch.geqrf(a), a).cpu()
        linalg.lstsq(a[..., :8], a[..., :2]).solution.cpu()


@part
def singular_values():
    for a in matrices():
        linalg.svd(a).U.cpu()
        linalg.pinv(a).cpu()
    for driver in ("gesvd", "gesvdj", "gesvda"):
        linalg.svdvals(torch.randn(24, 8), driver=driver).cpu()


@part
def symmetric_eigenvalues():
    for a in matrices():
        linalg.eigh(a).eigenvectors.cpu()
        linalg.eigvalsh(a).cpu()


@part
def general_eigenvalues():
    linalg.eig(torch.randn(12, 12)).eigenvalues.cpu()


@part
def ldl():
    a = next(matrices())
    linalg.ldl_solve(*linalg.ldl_factor(a), a).cpu()


@part
def matrix_functions():
    a = torch.randn(2, 8, 8)
    linalg.matrix_exp(a).cpu()
    linalg.matrix_power(a, 5).cpu()
    linalg.matrix_rank(a).cpu()
    torch.svd_lowrank(a[0], q=3)[1].cpu()


@part
def gradients():
    a = next(matrices()).requires_grad_()
    (linalg.cholesky(a).sum() + linalg.solve(a, torch.ones(48)).sum() + torch.logdet(a)).backward()
    a.grad.cpu()


@part
def on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        for a in matrices():
            linalg.solve(a, a).cpu()


run_parts(torch.cuda.synchronize)
