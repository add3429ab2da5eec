"""As much of PyTorch as the hooks touch, on the stand-in allocator that $TORCH_LIBRARIES holds."""

import contextlib
import ctypes
import math
import os
import threading
from types import SimpleNamespace

__version__ = "1.0"  # so its autograd nodes are not read
_driver = ctypes.CDLL("libcuda.so.1")
_context = ctypes.c_void_p()
_driver.cuInit(0)
_driver.cuCtxCreate_v4(ctypes.byref(_context), None, 0, 0)
_pool, _ = (ctypes.CDLL(f"{os.environ['TORCH_LIBRARIES']}/lib{name}.so") for name in ("c10_cuda", "torch_cpu"))
_pool.take.restype = ctypes.c_uint64


class Tensor:
    __torch_dispatch__, dtype, is_cuda, is_leaf, grad, _address = None, "torch.float32", True, True, None, 0

    def __init__(self, *shape):
        self.shape, self._address = shape, _pool.take(ctypes.c_uint64(4 * math.prod(shape)))
        if not self._address:
            raise MemoryError("CUDA out of memory")

    def data_ptr(self):
        return self._address

    def __del__(self, give_back=_pool.give_back, word=ctypes.c_uint64):
        give_back(word(self._address))


class Module:
    def __init__(self, **members):
        self._modules = {name: own for name, own in members.items() if isinstance(own, Module)}
        self._parameters = {name: own for name, own in members.items() if isinstance(own, Tensor)}
        self._buffers = {}

    def _wrapped_call_impl(self, *arguments):
        return self.forward(*arguments)

    __call__ = _wrapped_call_impl

    def _apply(self): ...


class Optimizer:
    def __init__(self, parameters):
        self.param_groups, self.state = [{"params": parameters}], {}

    @staticmethod
    def profile_hook_step(function):
        def wrapper(*arguments):
            self = arguments[0]
            return function(self)

        return wrapper

    @profile_hook_step
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter not in self.state:
                self.state[parameter] = {"momentum": Tensor(*parameter.shape)}
            Tensor(1)


class _Engine:
    def run_backward(self, work):
        def on_autograd_thread():
            ctypes.CDLL(None).prctl(15, b"pt_autograd_0")
            _driver.cuCtxSetCurrent(_context)
            _driver.cuCtxSynchronize()
            work()
            done.release()

        (done := threading.Lock()).acquire()
        threading._start_new_thread(on_autograd_thread, ())
        done.acquire()


_replicator = type("Replicator", (), {})
nn = SimpleNamespace(
    Module=Module,
    Parameter=Tensor,
    DataParallel=_replicator,
    parallel=SimpleNamespace(DistributedDataParallel=_replicator),
)
optim = SimpleNamespace(Optimizer=Optimizer)
autograd = SimpleNamespace(variable=SimpleNamespace(Variable=SimpleNamespace(_execution_engine=_Engine())))
_C = SimpleNamespace(
    DisableTorchFunction=contextlib.nullcontext,
    _get_tracing_state=lambda: None,
    _has_storage=lambda _: True,
    _dynamo=SimpleNamespace(eval_frame=SimpleNamespace(set_eval_frame=[].count)),
)

__import__("torch.cuda")
