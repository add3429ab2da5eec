"""Random integer code, both as CUDA and as Python."""

import operator

TYPES = {"unsigned": (32, False), "int": (32, True), "unsigned long": (64, False), "long": (64, True)}
NARROW = {"unsigned char": (8, False), "signed char": (8, True), "short": (16, True), "unsigned short": (16, False)}
PARAMETERS = {"a": "int", "b": "unsigned", "c": "long", "d": "unsigned long", "e": "short", "f": "unsigned char"}
WRAPPING = {"+": operator.add, "-": operator.sub, "*": operator.mul}
WRAPPING |= {"&": operator.and_, "|": operator.or_, "^": operator.xor}
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RELATIONS |= {"==": operator.eq, "!=": operator.ne}


def cast(value, kind):
    bits, signed = (TYPES | NARROW)[kind]
    value %= 1 << bits
    return value - (1 << bits) if signed and value >> bits - 1 else value


def quotient(first, second):
    return abs(first) // second * (1 if first >= 0 else -1)


def condition(rng, depth):
    if depth > 1 and rng.random() < 0.3:
        (x, f), (y, g) = condition(rng, depth - 1), condition(rng, depth - 1)
        sign, combine = rng.choice([("&&", operator.and_), ("||", operator.or_), ("!=", operator.xor)])
        return f"({x} {sign} {y})", lambda v: combine(f(v), g(v))
    kind, sign = rng.choice(list(TYPES)), rng.choice(list(RELATIONS))
    (x, f), (y, g) = expression(rng, kind, depth - 1), expression(rng, kind, depth - 1)
    return f"({x} {sign} {y})", lambda v: RELATIONS[sign](f(v), g(v))


def expression(rng, kind, depth):
    """Its text, and a function of the variables. Nothing in it is undefined in C++."""
    text, function = uncast(rng, kind, depth)
    return f"(({kind})({text}))", lambda v: cast(function(v), kind)


def uncast(rng, kind, depth):
    bits = TYPES[kind][0]
    if depth <= 0:
        if rng.random() < 0.2:
            number = rng.choice([1, 3, 8, 255, 1000, 2**31, 2**32 - 1, 2**64 - 5, rng.getrandbits(64)])
            return f"{number}ul", lambda v: number
        name = rng.choice([*PARAMETERS, "i", "i", "i"])
        return name, lambda v: v[name]
    (x, f), (y, g) = expression(rng, kind, depth - 1), expression(rng, kind, rng.randrange(depth))
    unsigned, distance = "unsigned long" if bits == 64 else "unsigned", rng.randrange(1, bits)
    divisor, other = rng.choice([2, 3, 7, 16, 1000]), rng.choice([*TYPES, *NARROW])
    inner, h = expression(rng, rng.choice(list(TYPES)), depth - 1)
    test, holds = condition(rng, depth - 1)
    sign = rng.choice(list(WRAPPING))
    return rng.choice(
        [
            *[(f"({unsigned}){x} {sign} ({unsigned}){y}", lambda v: WRAPPING[sign](f(v), g(v)))] * 8,
            *[(f"({other}){inner}", lambda v: cast(h(v), other))] * 3,
            (f"({unsigned}){x} << {distance}", lambda v: f(v) << distance),
            (f"({unsigned}){x} << ({y} & {bits - 1})", lambda v: f(v) << g(v) % bits),
            (f"{x} >> {distance}", lambda v: f(v) >> distance),
            (f"{x} >> ({y} & {bits - 1})", lambda v: f(v) >> g(v) % bits),
            (f"{x} / {divisor}", lambda v: quotient(f(v), divisor)),
            (f"{x} % {divisor}", lambda v: f(v) - quotient(f(v), divisor) * divisor),
            (f"{x} / ({y} > 0 ? {y} : 1)", lambda v: quotient(f(v), max(g(v), 1))),
            (f"min({x}, {y})", lambda v: min(f(v), g(v))),
            (f"max({x}, {y})", lambda v: max(f(v), g(v))),
            (f"~{x}", lambda v: ~f(v)),
            (f"-({unsigned}){x}", lambda v: -f(v)),
            (f"{test} ? {x} : {y}", lambda v: f(v) if holds(v) else g(v)),
        ]
    )


def kernel(rng, name, depth=3):
    """The source, and a function that gives the addresses that one thread writes."""
    (test, holds), (leave, leaves) = condition(rng, depth - 1), condition(rng, 1)
    (first, f), (second, g) = (expression(rng, rng.choice(list(TYPES)), depth) for _ in range(2))
    step, stepped = expression(rng, "unsigned", depth - 1)
    source = f"""extern "C" __global__ void {name}(char* p, {", ".join(f"{t} {n}" for n, t in PARAMETERS.items())}) {{
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if ({test}) p[{first}] = 1;
        for (int turns = threadIdx.x % 3; turns > 0; turns--) {{ i = {step}; if ({leave}) break; }}
        p[{second}] = 1;
    }}\n"""

    def writes(base, values, thread):
        offsets = [f(values)] if holds(values) else []
        for _ in range(thread % 3):
            values = values | {"i": stepped(values)}
            if leaves(values):
                break
        return {(base + offset) % 2**64 for offset in (*offsets, g(values))}

    return source, writes


def arguments(rng):
    def number():
        return rng.choice([0, 1, -1, rng.randrange(100), -rng.randrange(100), rng.getrandbits(32), rng.getrandbits(64)])

    return {name: cast(number(), kind) for name, kind in PARAMETERS.items()}
