"""The `Form` of each PTX opcode: its kind, its types and its effect.

An opcode that is not listed here raises `NotUnderstood`. Its value is computed elsewhere, in
`hazardbook.emulator.arithmetic`.
"""

from dataclasses import replace
from functools import cache

from hazardbook.ir.effects import (
    Access,
    AwaitPredecessor,
    Barrier,
    CopyGroup,
    Effect,
    Fence,
    Foreign,
    LaunchDependents,
    Phase,
    TensorRead,
    WarpOperation,
)
from hazardbook.ir.instructions import Form, NotUnderstood, Type
from hazardbook.ir.ptx.literals import PREDICATE, type_named


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# An opcode's list says what the static analyses know of it, and not what the emulator computes:
#   ARITHMETIC  they know it by its name
#   OPAQUE      it is some function of its operands
#   own         each thread gets a value of its own
#   timing      its value depends on when it runs
#   other       it gives no value
# An opcode that touches memory or waits has a case in `_meaning` instead.
ARITHMETIC = _words("""
    abs add and bfe bfi bfind brev clz cvt cvta div ex2 fma isspacep lg2 lop3 mad mapa max min mov
    mul neg not or popc prmt rcp rem rsqrt selp setp shf shl shr sqrt sub xor
    """)
OPAQUE = _words("""
    addc bmsk clmad cnot copysign cos createpolicy dp2a dp4a fns getctarank istypep mad24 madc sad
    set sin slct subc suld suq szext tanh testp tex tld4 txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2
    vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2
    vsub4
    """)
RENAMED = {
    **dict.fromkeys(ARITHMETIC, ""),
    **dict.fromkeys(OPAQUE, "opaque"),
    **dict.fromkeys(_words("alloca mma movmatrix stacksave wgmma wmma"), "own"),
    **dict.fromkeys(_words("clusterlaunchcontrol multimem tcgen05"), "timing"),
    **dict.fromkeys(_words("applypriority brkpt discard nanosleep pmevent prefetchu"), "other"),
    **dict.fromkeys(_words("setmaxnreg stackrestore sured sust"), "other"),
    **dict.fromkeys(_words("activemask bra brx call exit label ret trap"), ""),
    "": "targets",  # .branchtargets
    "mul24": "mul",
}
SPACES = _words("const global local param shared")
ORDERS = _words("volatile relaxed acquire release acq_rel")
SCOPES = _words("cta cluster gpu sys")
UPDATES = _words("add and cas dec exch inc max min or xor")
WARP_KINDS = {"shfl": "shuffle", "vote": "vote", "redux": "reduce", "match": "match"}
WARP_WAYS = _words("up down bfly idx all any uni ballot add min max and or xor")
FAILED_ASSERTION = "trap.assertfail"  # the parser writes this in place of the call
MOVE = Form("mov", opcode="mov.b64")


class Opcode:
    """An opcode such as ld.global.v2.u32, taken apart."""

    def __init__(self, text: str) -> None:
        self.name, *self.words = text.split(".")
        self.types = [found for word in self.words if (found := type_named(word))]
        self.types = self.types or [Type("b", 64)]
        bare = (word.partition("::")[0] for word in self.words)
        self.spaces = [word for word in bare if word in SPACES]
        self.space = self.spaces[0] if self.spaces else "generic"

    def __contains__(self, word: str) -> bool:
        return word in self.words

    def among(self, words: tuple[str, ...], otherwise: str = "") -> str:
        return next((word for word in self.words if word in words), otherwise)


@cache
def form_of(text: str) -> Form:
    opcode = Opcode(text)
    op, effect = _meaning(opcode)
    result, source = opcode.types[0], opcode.types[-1]
    if op in ("setp", "isspacep"):
        result = PREDICATE
    elif "wide" in opcode:
        result = result._replace(bits=2 * result.bits)
    mode = frozenset(word.partition("::")[0] for word in opcode.words)
    if op in ("cvta", "isspacep") and "shared::cluster" in opcode:
        mode |= {"cluster"}
    return Form(
        op, result, source, mode, effect, "__assertfail" if text == FAILED_ASSERTION else text
    )


@cache
def pack_form(bits: int, count: int) -> Form:
    """Joins `count` equal elements into a value of `bits` bits."""
    return Form("pack", Type("b", bits), Type("b", bits // count), opcode=f"mov.b{bits}")


@cache
def part_form(bits: int, count: int) -> Form:
    """Takes one of the `count` equal elements of a value of `bits` bits."""
    return Form("part", Type("b", bits // count), Type("b", bits), opcode=f"mov.b{bits}")


@cache
def element_forms(form: Form) -> list[Form]:
    """One for each element of a load, a store or an atomic. 128 bits count as two elements."""
    access = form.effect
    assert isinstance(access, Access)
    length = next((n for n in (2, 4, 8) if f"v{n}" in form.mode), 1)
    if "b128" in form.mode:
        form, length = form._replace(type=Type("b", 64), source=Type("b", 64)), 2 * length
        access = replace(access, width=8)
    return [form._replace(effect=replace(access, vector=(n, length))) for n in range(length)]


def _meaning(opcode: Opcode) -> tuple[str, Effect | None]:
    name = opcode.name
    match name:
        case "st" | "red" if "async" in opcode:
            return "other", Foreign("it stores into another block's shared memory")
        case "ld" | "ldu" | "st" | "atom" | "red":
            access = _access(opcode)
            return "atomic" if access.update else "load" if access.reads else "store", access
        case "mov" if "b128" in opcode:
            return "mov128", None  # which is lowered to two of 64 bits
        case "ldmatrix" | "stmatrix":
            rows = 8 * int(opcode.among(("x1", "x2", "x4"), "x1")[1])
            loads = name == "ldmatrix"
            return "matrix", Access(loads, not loads, opcode.space, 16, rows=rows)
        case "wmma" if "load" in opcode or "store" in opcode:
            return "matrix", Access("load" in opcode, "store" in opcode, opcode.space, 0)
        case "bar" | "barrier":
            return ("warp", WarpOperation("sync")) if "warp" in opcode else _barrier(opcode)
        case "shfl" | "vote" | "redux" | "match":
            return "warp", WarpOperation(WARP_KINDS[name], opcode.among(WARP_WAYS))
        case "elect":
            return "warp", WarpOperation("elect")
        case "fence" | "membar":
            return "other", _fence(opcode)
        case "mbarrier":
            return _phase(opcode)
        case "cp":
            return _copy(opcode)
        case "prefetch":
            uses_map = "tensormap" in opcode
            return ("descriptor", DESCRIPTOR) if uses_map else ("other", None)
        case "tensormap":
            return "store", Access(False, True, opcode.space, 0, proxy="tensormap")
        case "griddepcontrol":
            return "other", AwaitPredecessor() if "wait" in opcode else LaunchDependents()
        case "wgmma" | "tcgen05" if opcode.among(("commit_group", "mma", "cp")):
            return "other", TensorRead()
        case "tcgen05" if "alloc" in opcode:
            return "store", Access(False, True, "shared", 0)
        case "tcgen05" if "commit" in opcode:
            return ("other", MULTICAST) if _multicasts(opcode) else ("phase", Phase("arrive"))
        case "clusterlaunchcontrol" if "try_cancel" in opcode:
            return "other", Foreign("it takes work from other clusters")
    if name not in RENAMED:
        raise NotUnderstood(f"it uses the instruction {name}")
    return RENAMED[name] or name, None


DESCRIPTOR = Access(True, False, "generic", 128, proxy="tensormap")
MULTICAST = Foreign("it multicasts to other blocks")


def _multicasts(opcode: Opcode) -> bool:
    return any(word.startswith("multicast") for word in opcode.words)


def _access(opcode: Opcode) -> Access:
    update = opcode.among(UPDATES, "add") if opcode.name in ("atom", "red") else ""
    order = opcode.among(ORDERS, "relaxed" if update else "weak")
    past_l1 = order != "weak" or "cg" in opcode or "cv" in opcode
    return Access(
        reads=opcode.name != "st",
        writes=opcode.name not in ("ld", "ldu"),
        space=opcode.space,
        width=0 if "bulk" in opcode else max(opcode.types[0].bits // 8, 1),
        order=order,
        scope=opcode.among(SCOPES, "sys" if order == "volatile" else "gpu"),
        cache="non-coherent"
        if opcode.name == "ldu" or "nc" in opcode
        else "l2"
        if past_l1
        else "l1",
        update=update,
    )


def _barrier(opcode: Opcode) -> tuple[str, Effect]:
    aligned = opcode.name == "bar" or "aligned" in opcode
    reduction = opcode.among(("and", "or", "popc"))
    arrives, waits = "wait" not in opcode, "arrive" not in opcode
    cluster, relaxed = "cluster" in opcode, "relaxed" in opcode
    return "barrier", Barrier(arrives, waits, aligned, cluster, reduction, relaxed)


def _fence(opcode: Opcode) -> Fence:
    kinds = (word.partition("::")[0] for word in opcode.words)
    proxy = next((kind for kind in kinds if kind in ("async", "tensormap", "alias")), "generic")
    scope, limit = opcode.among(SCOPES, "gpu"), "".join(opcode.spaces[:1])
    if any(word.startswith("sync_restrict") for word in opcode.words):
        limit = "shared"
    elif "mbarrier_init" in opcode:
        limit = "init"
    return Fence("release" not in opcode, "acquire" not in opcode, scope, proxy, limit)


def _phase(opcode: Opcode) -> tuple[str, Effect | None]:
    if "inval" in opcode or "pending_count" in opcode:
        return "timing", None
    if "complete_tx" in opcode:
        return "other", Foreign("it counts an mbarrier's bytes by hand")
    actions = {"init": "init", "arrive": "arrive", "arrive_drop": "drop", "expect_tx": "expect"}
    action = actions.get("".join(opcode.words[:1]), "parity" if "parity" in opcode else "test")
    return "phase", Phase(action, "relaxed" in opcode and action != "expect")


def _copy(opcode: Opcode) -> tuple[str, Effect | None]:
    bulk = "bulk" in opcode
    if opcode.among(("commit_group", "wait_group", "wait_all")):
        waits = "commit_group" not in opcode
        return "other", CopyGroup("bulk" if bulk else "group", waits, "read" in opcode)
    if "mbarrier" in opcode:
        return "phase", Phase("count" if "noinc" in opcode else "attach")
    if "prefetch" in opcode:
        return ("descriptor", DESCRIPTOR) if "tensor" in opcode else ("other", None)
    completion = "group" if not bulk else "bulk" if "bulk_group" in opcode else "phase"
    proxy = "async" if bulk else "generic"
    update = opcode.among(UPDATES)
    return "copy", Access(
        False, True, opcode.space, 0, proxy=proxy, update=update, completion=completion
    )


@cache
def parts_of_copy(text: str) -> tuple[Form, Form, Foreign | None]:
    """A copy's write and its read, and a `Foreign` if it reaches into other blocks."""
    opcode, write = Opcode(text), form_of(text)
    assert isinstance(write.effect, Access)
    source = opcode.spaces[-1] if opcode.spaces else "generic"
    cache = "l1" if "ca" in opcode else "l2"
    read = replace(write.effect, reads=True, writes=False, space=source, cache=cache, update="")
    between_blocks = opcode.spaces == ["shared", "shared"] or _multicasts(opcode)
    foreign = Foreign("it copies into other blocks' shared memory") if between_blocks else None
    return write, write._replace(effect=read), foreign
