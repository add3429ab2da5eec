"""cuSOLVER, cuFFT, cuSPARSE, cuRAND and Thrust through CuPy. Inputs come from the host, to compile few kernels."""

import cupy as cp
import numpy as np
import scipy.sparse
from cupyx.scipy import fft, linalg, ndimage, sparse
from cupyx.scipy.sparse import linalg as sparse_linalg
from parts import part, run_parts

generator = np.random.default_rng(0)


def positive_definite(*batch):
    factor = generator.standard_normal((*batch, 24, 24))
    return cp.asarray(factor @ factor.swapaxes(-1, -2) + 24 * np.eye(24))


def tridiagonal():
    return sparse.csr_matrix(scipy.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], shape=(24, 24), format="csr"))


def vector():
    return cp.asarray(generator.standard_normal(24))


@part
def solve_and_invert():
    for batch in ((), (3,)):
        cp.linalg.solve(positive_definite(*batch), positive_definite(*batch)).get()
        cp.linalg.inv(positive_definite(*batch)).get()
    linalg.lu_solve(linalg.lu_factor(positive_definite()), vector()).get()


@part
def decompositions():
    for batch in ((), (3,)):
        cp.linalg.cholesky(positive_definite(*batch)).get()
        for decompose in (cp.linalg.qr, cp.linalg.svd, cp.linalg.eigh):
            decompose(positive_definite(*batch))[0].get()


@part
def products():
    a = positive_definite(3)
    (a @ a).get()
    cp.einsum("bij,bjk->ik", a, a).get()


@part
def fourier_transforms():
    a = positive_definite()
    cp.fft.irfft2(cp.fft.rfft2(a)).get()
    fft.fft(vector(), 31).get()
    cp.fft.config.get_plan_cache().clear()


@part
def sparse_products():
    a = tridiagonal()
    (a @ vector()).get()
    (a @ positive_definite()).get()
    (a @ a + a).tocsc().tocoo().get()


@part
def sparse_solvers():
    sparse_linalg.cg(tridiagonal(), vector(), maxiter=5)[0].get()
    sparse_linalg.spsolve_triangular(sparse.csr_matrix(scipy.sparse.tril(tridiagonal().get())), vector()).get()
    sparse_linalg.spsolve(tridiagonal(), vector()).get()


@part
def random_numbers():
    cp.random.seed(0)
    cp.random.standard_normal(101).get()
    cp.random.permutation(100).get()


@part
def sorting_and_scans():
    x = cp.asarray(generator.standard_normal(5000))
    x.argsort().get()
    x[x > 0].cumsum().get()
    float(x.max())


@part
def image_filters():
    ndimage.uniform_filter(positive_definite(), 3).get()


run_parts(cp.cuda.runtime.deviceSynchronize)
