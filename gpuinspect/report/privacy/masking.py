"""Finds the user names, host names and home folders in a trace, and hides them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuinspect.capture.accounts import current_accounts

# A home folder at the start of a path, perhaps below a mount point or a folder for its initial. After that, one that
# is glued to a flag or a scheme, as in -I/home/ada. The rest of the path is consumed, since it holds no second home.
_HOME = re.compile(
    r"""(?P<home> (?: (?<![\w/.~-]) (?:/[\w.-]+){0,3}? /(?:home\d*|homes|[Uu]sers) (?:/[a-z](?=/\w))?
                    | /(?:home|Users) | [A-Za-z]:\\Users )
                  [/\\] (?P<user>\w(?:[\w.@-]*\w)?) )
        (?P<rest>[\w/.-]*)""",
    re.VERBOSE,
)
_HOST = r"[A-Za-z][\w-]*(?:\.[A-Za-z][\w-]*)*"
_HOST_MENTIONS = re.compile(
    rf"/ompi\.({_HOST})\.\d+/"  # Open MPI's session folder
    rf"|^\[({_HOST}):\d{{4,}}\] "  # Open MPI's messages
    rf"|^({_HOST}):\d+:\d+ \[\d+\] (?:NCCL|\w+\.cc)",
    re.MULTILINE,
)
_FILE_NAME = re.compile(r"\.(?:c|cc|cpp|cu|cuh|h|hpp|py|so|txt)$")
# These tell nothing about anybody, and hiding them would garble code and sentences.
_COMMON_WORDS = frozenset(
    {"root", "user", "admin", "ubuntu", "guest", "test", "runner", "localhost", "host", "device", "server", "worker"}
    | {"main", "cuda", "gpu", "nvidia", "python", "data", "shared", "default", "build", "dev", "app", "work"}
)
_WORD = r"(?<![^\W_])(?:{})(?![^\W_])"  # an underscore ends a name: ada_run


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _telling(names: Iterable[str]) -> set[str]:
    return {name for name in names if len(name) > 1 and not name.isdigit() and name.lower() not in _COMMON_WORDS}


class Mask:
    """Knows the accounts that recorded, this one, and the names that the given texts give away."""

    def __init__(self, texts: Iterable[str], accounts: Iterable[Sequence[str]] = ()) -> None:
        evidence = "\n".join(texts)
        homes, users, hosts = {"/root"}, {"root"}, set()
        for user, host, home in (*accounts, *current_accounts()):
            users.add(user or "")
            hosts.add(host or "")
            homes.add((home or "").rstrip("/"))
        for found in _HOME.finditer(evidence):
            if found["rest"].startswith("/") or not _FILE_NAME.search(found["user"]):
                homes.add(found["home"])
                users.update((found["user"], found["user"].partition("@")[0]))
        hosts.update(name for found in _HOST_MENTIONS.finditer(evidence) for name in found.groups() if name)
        hosts.update(re.findall(rf"{_WORD.format(_any_of(users))}@({_HOST})", evidence))
        hosts = {name for host in hosts for name in (host, host.partition(".")[0])}
        long_homes = {home for home in homes if home.count("/") + home.count("\\") > 1}
        # One pass, so that no replacement is itself replaced.
        self._pattern = re.compile(
            r"(?P<token>(?<=[?&]token=)[\w.~%+-]+)"  # as Jupyter prints it
            rf"|(?P<home>(?:{_any_of(long_homes)}|(?<![\w/.~-])(?:{_any_of(homes - {'', '~'})}))(?![\w-]))"
            rf"|(?P<user>(?i:{_WORD.format(_any_of(_telling(users)))}))"
            rf"|(?P<host>(?i:{_WORD.format(_any_of(_telling(hosts)))}(?:(?:\.[a-z][\w-]*){{2,}}(?![\w/]))?))"
        )

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: "~" if found.lastgroup == "home" else f"<{found.lastgroup}>", text)
