def get_allocator_backend():
    return "native"


def _lazy_call(function):
    function()
