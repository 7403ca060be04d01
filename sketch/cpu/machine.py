"""The instruction sets that C is generated for, and every constant that is tuned to a CPU.

The constants serve all targets. They are rough fits to timings on two Zen 4 cores with AVX-512 and
gcc 12, and each group names the benchmark that judges a change to it. A CYCLES constant is in
cycles for a vector, and a COST in vector instructions, unless it says otherwise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

_FLAGS = {"asimddp": "-march=armv8.2-a+dotprod"}


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    # What the CPU must have, spelled as in the compiler's -m flags, or on AArch64 as in Linux.
    features: tuple[str, ...] = ()
    # "x86_64", "aarch64", or None where any will do.
    architecture: str | None = None

    @property
    def header(self) -> str:
        return f"simd_{self.name}.h"

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(_FLAGS.get(feature, f"-m{feature}") for feature in self.features)

    @property
    def byte(self) -> np.dtype[Any]:
        """The inputs that its dot products multiply by int8 weights."""
        return np.dtype("int8" if self.name == "neon" else "uint8")

    @property
    def has_dot_product(self) -> bool:
        return "avx512vnni" in self.features or "asimddp" in self.features


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Best first.
TARGETS = {
    "avx512": Target("avx512", 64, 32, _AVX512, "x86_64"),
    "avx2": Target("avx2", 32, 16, _AVX2, "x86_64"),
    "neon": Target("neon", 16, 32, (), "aarch64"),
    "generic": Target("generic", 16, 16),
}

# What a target also uses if the CPU that compiles has it.
OPTIONAL_FEATURES = {"avx512": ("avx512vbmi", "avx512vnni"), "neon": ("asimddp",)}

# No flag here may let the compiler change a result.
C_FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-math-errno",
           "-fno-strict-aliasing")  # fmt: skip

# ---- Caches, in bytes: `python -m benchmarks scaling`.

# What a core's first and second cache hold comfortably, and a ring of rows beside the weights.
NEAR_BYTES, FAR_BYTES, RING_BYTES = 24 * 1024, 400 * 1024, 512 * 1024
# A value this small stays in the core's cache, or in the shared one, when it is written whole.
CORE_CACHE_BYTES, SHARED_CACHE_BYTES = 1024 * 1024, 8 * 1024 * 1024
# Up to this much traffic the hardware's own prefetching keeps up. Past it, each array that is not
# small is fetched some way ahead.
PREFETCHED_TRAFFIC = 20 * 1024 * 1024
PREFETCHED_ARRAY = 256 * 1024
PREFETCH_DISTANCE = 6 * 1024

# ---- Which values are stored, and which stages are chained: `python -m benchmarks.fusion`.

ACCESS_CYCLES = {
    "contiguous": 1, "broadcast": 1, "repeating": 3, "stretched": 5, "nearby": 5, "strided": 6,
    "regrouped": 7, "reversed": 2, "interleaved": 10, "scattered": 30,
}  # fmt: skip
# Vectors that one load may be pieced together from.
MOST_PIECES = 4
TRANSPOSE_CYCLES = 7
# Elements of a row whose ends cost next to nothing.
LONG_ROW = 256
# Of a row's own address arithmetic, an element moved on its own, and a kernel's start.
ROW_CYCLES, ELEMENT_CYCLES, KERNEL_CYCLES = 4, 2.5, 8000
# Through a large window, and from a contraction's sums to its epilogue.
TILED_CYCLES, DRAIN_CYCLES = 25, 6
# A float16 addition waits for the rounding of the one before, and a lone multiply-add for its sum.
ORDERED_TAP_CYCLES, SPARSE_TAP_CYCLES = 12, 4
# Out to memory and back, if the shared cache holds the value and if it does not.
NEAR_TRIP_CYCLES, FAR_TRIP_CYCLES = 6, 12
# Tiles and bands overlap, so a prologue meets each element about this often.
TILE_OVERLAP = 1.15
# Of an element that is read at a computed index.
GATHER_CYCLES = 1
# A value this large that is made of far smaller ones may be more than memory holds.
HUGE_BYTES, HUGE_TRIPS = 1 << 26, 5
# A cut also makes the other stages of a softmax or the like read their rows from memory.
TRIPS_IN_TURN = 3
# Shares of the time of the stages that a cut changes.
LEAST_GAIN, CLEAR_GAIN = 0.05, 0.25
# Of a small window, a line buffer and a trip through memory.
WINDOW_COST, LINE_BUFFER_COST, MEMORY_COST = 20, 10, 24
MOST_STAGES, MOST_BLOCK_STAGES = 4, 8
# A value that costs more is kept for a block of rows, and not computed again.
KEPT_COST = 4
# An operand is copied if each element is loaded so often, and that saves so many cycles.
PACKED_USES, PACKING_GAIN = 8, 30_000
# A reduction's formula is compiled several times over, so it takes on stores only up to this cost.
SHARED_PASS_COST = 60
# Past this many items, those of fewer elements than this are not taken one at a time.
MANY_ITEMS, SHORTEST_ITEM = 1024, 8
# Rows are shared out in about this many strips; each computes its first rows again.
STRIPS = 4
# Past this, a convolution gains more from other threads than from keeping its result close.
SERIAL_MULTIPLY_ADDS = 8_000_000

# ---- The order of sums: `python -m benchmarks`, both sets. A change here changes results' bits.

# Sliding reads each row again for every window that holds it, and unrolls the last axis.
SLIDING_OVERLAP = 9
SLIDING_SPAN = 17
SLIDING_SHUFFLES = 64
SLIDING_ROWS = 64
# Up to this many windows over an element, a tile reduces each on its own.
DIRECT_OVERLAP = 3
# A large window's tile, in vectors, and one that is too much memory, in positions.
TILE_VECTORS, HUGE_TILE = 1024, 2**19
# Independent vectors that hide the latency of a running result.
BUNDLE = 4
# Doubling holds the padding too, so that may be at most this many times the real work.
MOST_PADDING = 6
# A reduction's partial results, in bytes, that stay in the first cache while rows stream past.
PARTIAL_BYTES = 8192
# Elements that its item should cover. With too few items to keep threads busy, it is cut in parts.
ITEM_ELEMENTS, ENOUGH_ITEMS, ITEMS_IN_PARTS = 16384, 16, 32
# The fewest elements in such a part.
PART_ELEMENTS = 4096
# A reduction of more terms than this is halved. A contraction of more is summed in segments.
LONGEST_RUN, LONGEST_SUM, SEGMENT = 256, 2304, 1024
# Of transforming a point of a Winograd tile, and of fetching weights that no cache holds.
WINOGRAD_POINT_COST, WINOGRAD_WEIGHT_COST = 9, 14
# A Winograd tile is redone directly if a pixel is this many times the sum of one of its windows.
WINOGRAD_CONTRAST = 6
# Of a tap that is taken on its own, and the taps that the start of such a sum is worth.
SPARSE_TAP_COST, SPARSE_START_TAPS = 64, 4
# A band holds the sums of every phase, which outweighs this many times a result's terms.
MOST_PHASES = 1024

# A product with at most so many rows or columns reads the other matrix as it lies, if that has at
# least so many elements. Rows of it that are scaled and added at once, and the vectors of a
# row that is too short to share between threads.
SKINNY, STREAMED_ELEMENTS, STREAMED_ROWS, STREAMED_VECTORS = 16, 4096, 4, 128
# Up to so many are still few, beside a matrix that no core's cache holds.
SKINNY_BESIDE_LARGE = 48
# The fewest rows in a thread's part, where two products share a pass over their matrix.
SHARED_ROWS = 64
# A scan of one row at a time is cut into parts of at least so many elements.
SCAN_PART = 65536

# A box of more taps is summed from smaller boxes. More weights than this are looped over.
LONGEST_BOX, UNROLLED_TAPS = 16, 81

# ---- Pipelines, where they change no bit: `python -m benchmarks --group filters`.

# A max or a min takes this many taps at once along a row, and down the rows, where a band shares
# them. A footprint with more lengths of run than this builds them all from powers of two.
EXTREME_TAPS, EXTREME_ROWS, RUN_LENGTHS = 7, 17, 5
# The most taps of a sorting network, by the bytes of an element.
NETWORK_TAPS = {1: 49, 2: 81, 4: 125, 8: 125}
# Cycles for a vector of taps: in a network, for each squared level of it, and to count them.
NETWORK_CYCLES, COUNT_CYCLES = 0.28, 1.8
# Cycles for a result: of moving a run through a histogram and through each level of a heap, of
# finding a rank in a histogram, for each byte, and of each vector of a column's histogram.
HISTOGRAM_RUN_CYCLES, HEAP_CYCLES, SEARCH_CYCLES, COLUMN_CYCLES = 13, 18, 80, 14
# Rows that a pass makes at once: of a formula, which has at most so many terms, and of histograms.
BAND_ROWS, BAND_TERMS, COLUMN_ROWS = 4, 700, 32
# Rows for which each box of a pass is taken in turn.
BOX_ROWS = 16
# A longer formula is compiled once, not again for the end of a row.
DOUBLED_TERMS = 160
# An integer result is summed in float32 first, unless more than this share would have to be redone.
DOUBTED_SHARE = 1 / 400
# Of starting a row of a pass.
PASS_ROW_CYCLES = 50
# Work that a cut may repeat while threads are idle, have unequal shares, and have equal ones.
HALO_SHARES = 0.7, 0.15, 0.03
# Of keeping a value in a ring, beside loading it from there, and if wide pixels push the ring
# out of the first cache.
RING_COST, FAR_RING_COST = 5, 15
# Of a load that crosses a cache line, if every other one does. A shuffle may take its place.
SPLIT_LOAD_COST = 2.3
# Of adding floats, when that is weighed against loads. Recent cores have units that only add.
FLOAT_ADD_COST = 0.3
# More elements than this to a pixel make a row of their own, and fewer to a row are too few.
WIDEST_PIXEL, SHORTEST_ROW = 128, 16
# What a thread's rings should fit in if the first cache is too small, the least that a piece of a
# row should hold, and the most that planes should.
PIPELINE_BYTES, SHORTEST_PIECE_BYTES, PLANE_BYTES = 160 * 1024, 2048, 640 * 1024
# The planes of time steps hold less, since the planes that stream past them need as much again.
STEPPED_PLANE_BYTES = 384 * 1024

# ---- Turns of a loop that share the cache, which changes no bit: `python -m benchmarks.whole`.

# How many may be one body. A row has counts that serve about as well, with the best first.
INLINED_TURNS = (2,), (3,), (4, 5), (8, 7, 6, 9, 10)
# A loop of at most so many turns, and nodes in all of those, may be written out whole.
SHORT_LOOP_TURNS, SHORT_LOOP_NODES = 32, 600
# What memory brings in a cycle, and what one call is charged for compiling a node of a graph. That
# is about half of the cycles, since later calls use the same kernels.
MEMORY_BYTES_PER_CYCLE, COMPILING_CYCLES = 10, 4_000_000

# ---- Schedules, which change no bit: `python -m benchmarks --engines sketch,tuned`.

# Less work than this is not worth handing to another thread, nor starting an item for.
TASK_CYCLES, ITEM_CYCLES = 12_000, 4000
MOST_TASKS = 1024
# Long rows go in pieces: of an elementwise stage, of a sliding one, and of a signal in a ring.
ELEMENTWISE_PIECE_VECTORS = 256
SLIDING_PIECE_VECTORS = 1024
SIGNAL_PIECE_BYTES = 192 * 1024
# Bounds on unrolling, which keep compile time flat.
UNROLLED_COST = 420
UNROLLED_STEPS = 9
UNROLLED_ROWS = 9
UNROLLED_HOLE_COST, INTERLEAVED_COST = 12, 100
# So many kernels that differ only in their offsets take those at run time.
REPEATS = 4
MOST_COLUMNS = 20
MOST_CHANNEL_VECTORS = 32
SHUFFLED_STRIDE = 4
# Sums this short make the way from registers to the results worth unrolling.
SHORT_SUM = 256
# Each broadcast value of a register tile takes a general register for its address.
MOST_TILE_ROWS = 8
# Independent sums that keep two multiply-add units busy.
FMA_CHAINS = 8
# Of moving a vector into or out of a band, straight and transposed, and of starting a run of them.
MOVE_CYCLES, TRANSPOSED_MOVE_CYCLES, RUN_CYCLES = 3, 9, 60
WINOGRAD_POINT_CYCLES = 8
COLD_WEIGHT_CYCLES = 2.5
# A block is a multiple of these rows, which suits every register tile, and about so large.
BLOCK_ROWS, BLOCK_BYTES = 24, 256 * 1024
# Of starting a register tile, a band and a strip.
TILE_CYCLES, PANEL_CYCLES, STRIP_CYCLES = 40, 400, 500

# ---- Resizing, where they change no bit: `python -m benchmarks.resize`, on Emerald Rapids.

# What a tile keeps in the first cache: with a ring, and where loading and shuffling take turns.
RESAMPLED_RING_BYTES, RESAMPLED_CHUNK_BYTES = 28 * 1024, 10 * 1024
# The most that a tile's weights should take along the row, and its taps down the rows.
RESAMPLED_WEIGHT_BYTES, RESAMPLED_ROW_TAPS = 256 * 1024, 4096
# Rows that share each load of weights, vectors of a pixel, and vectors that a tap is picked from.
RESAMPLED_BAND, RESAMPLED_VECTORS, RESAMPLED_PIECES = 4, 16, 8
# Tiles for each thread, taps that are written out, and how many of its halos a chunk should span.
RESAMPLED_TILES, RESAMPLED_UNROLLED_TAPS, RESAMPLED_HALOS = 4, 4, 12
