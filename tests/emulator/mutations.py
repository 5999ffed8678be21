"""Ways to break a kernel's PTX. Each keeps the lines where they are."""

import re
from dataclasses import dataclass

STATEMENT = r"^[ \t]*(?:@!?%?\w+\s+)?"


@dataclass(frozen=True)
class Mutation:
    pattern: str
    replacement: str = ""

    def sites(self, ptx):
        return list(re.finditer(self.pattern, ptx, re.MULTILINE))

    def everywhere(self, ptx):
        return re.sub(self.pattern, self.replacement, ptx, flags=re.MULTILINE)

    def one_at_a_time(self, ptx):
        for site in self.sites(ptx):
            yield ptx[: site.start()] + site.expand(self.replacement) + ptx[site.end() :]


def drop(mnemonic):
    return Mutation(rf"{STATEMENT}(?:{mnemonic})[^;]*;")


# These break the order of accesses, which a report must name even if the answer comes out right.
ORDERING = {
    "no_barrier": drop(r"(?:bar|barrier)(?:\.cta)?\.sync"),
    "no_copy_wait": drop(r"cp\.async\.wait_"),
    "late_copy_wait": Mutation(r"(cp\.async\.wait_group\s+)(\d)", r"\g<1>1\2"),
    "no_copy_commit": drop(r"cp\.async\.commit_group"),
    "no_wgmma_wait": drop(r"wgmma\.wait_group"),
    "no_wgmma_commit": drop(r"wgmma\.commit_group"),
    "no_wgmma_fence": drop(r"wgmma\.fence"),
    "no_proxy_fence": drop(r"fence\.proxy\.async"),
    "no_store_wait": drop(r"cp\.async\.bulk\.wait_group"),
    "no_mbarrier_wait": Mutation(r"mbarrier\.try_wait\S*\s+(%?\w+),[^;]*;", r"mov.pred \1, 1;"),
    "no_mbarrier_arrival": drop(r"mbarrier\.arrive"),
    "flipped_parity": Mutation(
        r"(mbarrier\.try_wait\.parity[^;]*,\s*)(%?\w+);", r"{ .reg .b32 flipped; xor.b32 flipped, \2, 1; \1flipped; }"
    ),
    "no_release": Mutation(r"atom\.acq_rel", "atom.acquire"),
    "no_acquire": Mutation(r"atom\.acq_rel", "atom.release"),
}

# These move the wrong data, which shows as a report or as a wrong answer.
DATA = {
    "unguarded_store": Mutation(r"@!?%\w+\s+(st\.global)", r"\1"),
    "unguarded_copy": Mutation(r"(cp\.async\.c[ag]\.shared\.global[^;]*?\],\s*(?:0x)?\d+)\s*,\s*%\w+;", r"\1;"),
    "flipped_swizzle": Mutation(
        r"(wgmma\.mma_async[^;]*,\s*)(%rd\d+)(,\s*(?:%?p\d*|[01])\b[^;]*;)",
        r"{ .reg .b64 flipped; xor.b64 flipped, \2, 0xc000000000000000; \1flipped\3 }",
    ),
    "no_transpose": Mutation(r"((?:ld|st)matrix\S*)\.trans", r"\1"),
}
