"""The C simulator, as a Python object."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from syscost.errors import SyscostError
from syscost.extension import require_extension
from syscost.footprint import HOT_PAGE_SPACING
from syscost.simulator.geometry import Geometry
from syscost.units import KIB

PREFETCHERS = ("off", "l2", "llc")
_HOT_SPACING_BYTES = HOT_PAGE_SPACING * 4 * KIB
# About a tenth of a second of C, after which Python can see an interrupt.
_READS_PER_CALL = 2_000_000


@dataclass(frozen=True)
class Loop:
    wss: int
    stride: int
    reads: int
    hot_pages: int = 0
    kernel_pages: int = 0
    random_reads: bool = False


class Simulator:
    def __init__(
        self,
        geometry: Geometry,
        *,
        prefetch: str = "off",
        adaptive_llc: bool = False,
        translate: bool = True,
        huge_pages: bool = False,
        scattered_frames: bool = False,
        kpti: bool = False,
        pcid: bool = False,
    ) -> None:
        extension = require_extension()
        self._ffi, self._lib = extension.ffi, extension.lib
        config = {
            "caches": [tuple(level) for level in geometry.caches],
            "tlbs": [tuple(level) for level in geometry.tlbs],
            "memory_cycles": geometry.memory_cycles,
            "prefetch": PREFETCHERS.index(prefetch),
            "adaptive_llc": adaptive_llc,
            "translate": translate,
            "huge_pages": huge_pages,
            "scattered_frames": scattered_frames,
            "kpti": kpti,
            "pcid": pcid,
        }
        handle = self._lib.sim_new(self._ffi.new("struct sim_config *", config))
        if not handle:
            raise SyscostError("There is not enough memory to simulate caches of that size.")
        self._handle = self._ffi.gc(handle, self._lib.sim_free)

    def read(self, addresses: ArrayLike) -> None:
        array = np.ascontiguousarray(addresses, np.uint64)
        self._lib.sim_read(self._handle, self._ffi.from_buffer("uint64_t[]", array), len(array))

    def syscall(self, kernel_pages: int = 0) -> None:
        self._lib.sim_syscall(self._handle, kernel_pages, _HOT_SPACING_BYTES)

    def run(self, loop: Loop, iterations: int) -> None:
        fields = self._ffi.new(
            "struct sim_loop *", vars(loop) | {"hot_spacing": _HOT_SPACING_BYTES}
        )
        batch = max(_READS_PER_CALL // (loop.reads + loop.hot_pages + loop.kernel_pages + 2), 1)
        for done in range(0, iterations, batch):
            self._lib.sim_run(self._handle, fields, min(batch, iterations - done))

    def take_counts(self) -> dict[str, Any]:
        """The counts since they were last taken. `references` and `misses` are by cache level."""
        counts = self._lib.sim_take_counts(self._handle)
        values = {name: getattr(counts, name) for name in dir(counts)}
        return {
            name: value if isinstance(value, int) else list(value) for name, value in values.items()
        }
