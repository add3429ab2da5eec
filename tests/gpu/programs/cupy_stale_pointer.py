# A raw pointer is kept while its array is dropped, and a copy then reads through it.
import sys

import cupy as cp
import numpy as np

bug = sys.argv[1:] == ["bug"]
values = cp.full(1024, 7, dtype=cp.int32)
pointer = values.data.ptr
if bug:
    del values
back = np.zeros(1024, dtype=np.int32)
cp.cuda.runtime.memcpy(back.ctypes.data, pointer, back.nbytes, 2)  # EXPECT: use-after-free
sys.exit(int(back[0] != 7))
