"""The instruction sets that C is generated for, and every constant that is tuned to a CPU.

The constants serve all targets. They are rough fits to timings on two Zen 4 cores with AVX-512 and
gcc 12, and each group names the benchmark that judges a change to it. A CYCLES constant is the
cycles that something takes, and a COST is its vector instructions. Both are for one vector, unless
the comment says otherwise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

_FLAGS = {"asimddp": "-march=armv8.2-a+dotprod"}


@dataclass(frozen=True)
class Target:
    """An instruction set: the size and the number of its vector registers, and what it needs."""

    name: str
    vector_bytes: int
    registers: int
    # What the CPU must have, spelled as in the compiler's -m flags, or on AArch64 as in Linux.
    features: tuple[str, ...] = ()
    # "x86_64", "aarch64", or None where any will do.
    architecture: str | None = None

    def lanes(self, bits: int) -> int:
        """Returns how many lanes of so many `bits` a vector has."""
        return self.vector_bytes * 8 // bits

    @property
    def header(self) -> str:
        """The header in `runtime/` that has its SIMD layer."""
        return f"simd_{self.name}.h"

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(_FLAGS.get(feature, f"-m{feature}") for feature in self.features)

    @property
    def byte(self) -> np.dtype[Any]:
        """The type of the inputs that its dot products multiply by int8 weights."""
        return np.dtype("int8" if self.name == "neon" else "uint8")

    @property
    def has_dot_product(self) -> bool:
        return "avx512vnni" in self.features or "asimddp" in self.features


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The targets by name, the best first.
TARGETS = {
    "avx512": Target("avx512", 64, 32, _AVX512, "x86_64"),
    "avx2": Target("avx2", 32, 16, _AVX2, "x86_64"),
    "neon": Target("neon", 16, 32, (), "aarch64"),
    "generic": Target("generic", 16, 16),
}

# The features that a target also uses, if the CPU that compiles has them.
OPTIONAL_FEATURES = {"avx512": ("avx512vbmi", "avx512vnni"), "neon": ("asimddp",)}

# No flag here may let the compiler change a result.
C_FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-math-errno",
           "-fno-strict-aliasing")  # fmt: skip

# ---- Caches, in bytes: `python -m benchmarks scaling`.

# What a core's first cache holds comfortably.
NEAR_BYTES = 24 * 1024
# What a core's second cache holds comfortably.
FAR_BYTES = 400 * 1024
# The most that a ring of rows may take.
RING_BYTES = 512 * 1024
# A value this small stays in the core's own caches when it is written whole.
CORE_CACHE_BYTES = 1024 * 1024
# A value this small stays in the cache that the cores share.
SHARED_CACHE_BYTES = 8 * 1024 * 1024
# The hardware's own prefetching keeps up with a stage that moves at most this much.
PREFETCHED_TRAFFIC = 20 * 1024 * 1024
# In a stage that moves more, each array larger than this is prefetched.
PREFETCHED_ARRAY = 256 * 1024
# How far ahead it is prefetched.
PREFETCH_DISTANCE = 6 * 1024

# ---- Which values are stored, and which stages are chained: `python -m benchmarks.fusion`.

# A load or a store, by the pattern of its lanes in `lanes.py`.
ACCESS_CYCLES = {
    "contiguous": 1, "broadcast": 1, "repeating": 3, "stretched": 5, "nearby": 5, "strided": 6,
    "regrouped": 7, "reversed": 2, "interleaved": 10, "scattered": 30,
}  # fmt: skip
# The most vectors that one load may be pieced together from.
MOST_PIECES = 4
# A load that goes through a transpose.
TRANSPOSE_CYCLES = 7
# The ends of a row of so many elements cost next to nothing.
LONG_ROW = 256
# The address arithmetic for each row.
ROW_CYCLES = 4
# Moving one element on its own.
ELEMENT_CYCLES = 2.5
# Starting a kernel, once.
KERNEL_CYCLES = 8000
# Taking a vector through a large window.
TILED_CYCLES = 25
# Taking a vector from a contraction's sums to its epilogue.
DRAIN_CYCLES = 6
# A float16 addition, which waits for the rounding of the one before.
ORDERED_TAP_CYCLES = 12
# A lone multiply-add, which waits for the one before.
SPARSE_TAP_CYCLES = 4
# Storing a vector and loading it again, if the shared cache holds the whole value.
NEAR_TRIP_CYCLES = 6
# The same, if it does not.
FAR_TRIP_CYCLES = 12
# Tiles and panels overlap, so a prologue computes each element about this often.
TILE_OVERLAP = 1.15
# Reading one element at a computed index.
GATHER_CYCLES = 1
# A value of so many bytes that is made of far smaller ones may be more than memory holds.
HUGE_BYTES = 1 << 26
# Storing such a value is charged as this many trips through memory.
HUGE_TRIPS = 5
# The trips charged for a value whose storing makes the other stages of its kernel, as in a softmax,
# read their rows from memory.
CHAINED_TRIPS = 3
# Estimates are rough, so storing an anchor's result must save at least this share of the time.
LEAST_GAIN = 0.05
# Saving this share of the time is always enough.
CLEAR_GAIN = 0.25
# Reducing a small window.
WINDOW_COST = 20
# Passing a vector through a line buffer.
LINE_BUFFER_COST = 10
# Passing a vector through memory.
MEMORY_COST = 24
# The most stages in a kernel.
MOST_STAGES = 4
# The most stages in a chain of matrix products that share a block of rows.
MOST_BLOCK_STAGES = 8
# In such a chain, a value that costs more is stored for the block and not recomputed.
KEPT_COST = 4
# An operand whose elements lie apart is copied only if each is loaded at least so often.
PACKED_USES = 8
# The copy must also save so many cycles in all.
PACKING_GAIN = 30_000
# A reduction's prologue is compiled several times over, so it takes on stores only up to this cost.
SHARED_PASS_COST = 60
# An elementwise stage stays out of a reduction's kernel if that has more results than this,
MANY_ITEMS = 1024
# and each is of fewer elements than this.
SHORTEST_ITEM = 8
# Rows are shared out in about this many strips. Each computes its halo again.
STRIPS = 4
# Past this, a convolution gains more from other threads than from keeping its result in the cache.
SERIAL_MULTIPLY_ADDS = 8_000_000

# ---- The order of sums: `python -m benchmarks`, both sets. A change here changes results' bits.

# A window slides only if at most so many overlap, both down the rows and along them,
SLIDING_OVERLAP = 9
# and it spans at most so many elements of the row, since those taps are unrolled,
SLIDING_SPAN = 17
# and its size times its stride along the row is at most this, if vectors run that way,
SLIDING_SHUFFLES = 64
# and it has at most so many rows.
SLIDING_ROWS = 64
# Where at most so many windows overlap, a tile reduces each on its own.
DIRECT_OVERLAP = 3
# The vectors that a large window's tile should hold.
TILE_VECTORS = 1024
# A tile of more positions is too much memory, so it is cut even where that repeats much work.
HUGE_TILE = 2**19
# So many independent vectors hide the latency of a running result.
BUNDLE = 4
# Doubling holds a row's padding too. That row may be this many times its inputs and outputs.
MOST_PADDING = 6
# So many bytes of running results stay in the first cache while rows stream past.
PARTIAL_BYTES = 8192
# The elements that one item of a reduction should cover.
ITEM_ELEMENTS = 16384
# A reduction with fewer items cuts each into parts, to keep the threads busy.
ENOUGH_ITEMS = 16
# It then aims for so many parts in all.
ITEMS_IN_PARTS = 32
# The fewest elements in such a part.
PART_ELEMENTS = 4096
# A reduction of more terms than this is halved, and its halves are combined pairwise.
LONGEST_RUN = 256
# A contraction of more terms than this is summed in segments.
LONGEST_SUM = 2304
# The terms of such a segment.
SEGMENT = 1024
# Transforming one point of a Winograd tile.
WINOGRAD_POINT_COST = 9
# Fetching transformed weights that no cache holds.
WINOGRAD_WEIGHT_COST = 14
# A Winograd tile is redone directly if a pixel is this many times the sum of one of its windows.
WINOGRAD_CONTRAST = 6
# A tap that is taken on its own, and not in a register tile.
SPARSE_TAP_COST = 64
# Starting a sum of such taps costs as much as this many of them.
SPARSE_START_TAPS = 4
# A panel holds the sums of every phase. With more phases than this for each term of a result, a
# transposed convolution goes tap by tap instead.
MOST_PHASES = 1024
# A product with at most so many rows or columns reads its other matrix as that lies.
SKINNY = 16
# The same limit, beside a matrix that is larger than the shared cache.
SKINNY_BESIDE_LARGE = 48
# The fewest elements in a matrix that is read so.
STREAMED_ELEMENTS = 4096
# The rows of that matrix that are scaled and added at once.
STREAMED_ROWS = 4
# A row of at most so many vectors is too short for threads to share, so they take different rows.
STREAMED_VECTORS = 128
# The fewest rows in a thread's part, where two products share a pass over their matrix.
SHARED_ROWS = 64
# A scan of few rows cuts each into parts of at least so many elements.
SCAN_PART = 65536
# A box of more taps is summed from smaller boxes.
LONGEST_BOX = 16
# A stencil of more taps is a loop, and is not written out.
UNROLLED_TAPS = 81

# ---- Pipelines, where they change no bit: `python -m benchmarks --group filters`.

# The most taps that a max or a min takes at once along a row.
EXTREME_TAPS = 7
# The most that it takes down the rows, where a band shares them.
EXTREME_ROWS = 17
# The most taps of a sorting network, by the bytes of an element.
NETWORK_TAPS = {1: 49, 2: 81, 4: 125, 8: 125}
# A vector of taps in a sorting network, for each unit of log2(taps) squared.
NETWORK_CYCLES = 0.28
# Counting a vector of taps, for each bit of the rank.
COUNT_CYCLES = 1.8
# Moving one run of a footprint through a histogram, for one result.
HISTOGRAM_RUN_CYCLES = 13
# Moving one run through each level of a heap, for one result.
HEAP_CYCLES = 18
# Finding a rank in a histogram, for each byte of one result.
SEARCH_CYCLES = 80
# Each vector of a column's histogram, for one result.
COLUMN_CYCLES = 14
# The rows of a band.
BAND_ROWS = 4
# The most terms in a band's formula.
BAND_TERMS = 700
# The rows that a pass makes at once from histograms of columns.
COLUMN_ROWS = 32
# The rows that a pass makes of one box before it goes on to the next box.
BOX_ROWS = 16
# A formula of more terms is compiled once, and not again for the end of a row.
DOUBLED_TERMS = 160
# An integer result is summed in float32 first, unless more than this share would have to be redone.
DOUBTED_SHARE = 1 / 400
# Starting a row of a pass.
PASS_ROW_CYCLES = 50
# The share of the work that smaller tiles may repeat: while some threads are idle, while they have
# unequal shares, and once they have equal ones.
HALO_SHARES = 0.7, 0.15, 0.03
# Keeping a value in a ring, besides loading it from there.
RING_COST = 5
# The same, where wide pixels push the ring out of the first cache.
FAR_RING_COST = 15
# A load that crosses a cache line, if every other one does. A shuffle may take its place.
SPLIT_LOAD_COST = 2.3
# Adding floats, when that is weighed against loads. Recent cores have units that only add.
FLOAT_ADD_COST = 0.3
# A pixel of more elements than this is taken as a row of its own.
WIDEST_PIXEL = 128
# A row of fewer elements than this is too short, so vectors may run along another axis.
SHORTEST_ROW = 16
# What a thread's rings should fit in, if the first cache is too small for them.
PIPELINE_BYTES = 160 * 1024
# The least that a tile should hold of a row.
SHORTEST_PIECE_BYTES = 2048
# The most that rings of whole planes should hold.
PLANE_BYTES = 640 * 1024
# The same for time steps, where the planes that stream past need as much again.
STEPPED_PLANE_BYTES = 384 * 1024

# ---- Turns of a loop that share the cache, which changes no bit: `python -m benchmarks.whole`.

# How many turns may make one body. Each group has counts that serve about as well, the best first.
INLINED_TURNS = (2,), (3,), (4, 5), (8, 7, 6, 9, 10)
# A loop of at most so many turns may be written out whole,
SHORT_LOOP_TURNS = 32
# if that gives at most so many nodes.
SHORT_LOOP_NODES = 600
# What memory brings in a cycle.
MEMORY_BYTES_PER_CYCLE = 10
# What one call is charged for compiling a node of a graph. That is about half of the real cycles,
# since later calls use the same kernels.
COMPILING_CYCLES = 4_000_000

# ---- Schedules, which change no bit: `python -m benchmarks --engines sketch,tuned`.

# Less work than this in all is not worth handing to another thread.
TASK_CYCLES = 12_000
# Less work than this in all is not worth an item of its own.
ITEM_CYCLES = 4000
# The most tasks in a phase.
MOST_TASKS = 1024
# An elementwise stage takes a long row in pieces of at most so many vectors.
ELEMENTWISE_PIECE_VECTORS = 256
# The same for a sliding stage.
SLIDING_PIECE_VECTORS = 1024
# What stages may hand on for one piece of a 1-D signal.
SIGNAL_PIECE_BYTES = 192 * 1024
# The most that a sliding kernel's unrolled loop may cost. Such bounds keep compile time flat.
UNROLLED_COST = 420
# The most steps along a row that are unrolled.
UNROLLED_STEPS = 9
# The most rows of a window that are unrolled.
UNROLLED_ROWS = 9
# The most that a hole may cost, for the loop around it to be unrolled.
UNROLLED_HOLE_COST = 12
# The most that an epilogue may cost, for it to take several vectors at once.
INTERLEAVED_COST = 100
# If so many kernels differ only in their offsets, they take those at run time and share their C.
REPEATS = 4
# The most columns in a sliding step, for vectors to run along a row of several channels.
MOST_COLUMNS = 20
# The most vectors of channels that slide together.
MOST_CHANNEL_VECTORS = 32
# The largest stride for which shuffles sort a panel's columns.
SHUFFLED_STRIDE = 4
# Sums of so few terms make the way from registers to the results worth unrolling.
SHORT_SUM = 256
# The most values that a register tile broadcasts. Each takes a general register for its address.
MOST_TILE_ROWS = 8
# So many independent sums keep two multiply-add units busy.
FMA_CHAINS = 8
# Moving a vector into or out of a panel.
MOVE_CYCLES = 3
# The same, through a transpose.
TRANSPOSED_MOVE_CYCLES = 9
# Starting a contiguous run of such moves.
RUN_CYCLES = 60
# Transforming one point of a Winograd tile.
WINOGRAD_POINT_CYCLES = 8
# Fetching a vector of weights that the core's caches do not hold.
COLD_WEIGHT_CYCLES = 2.5
# In a chain of products, a block is a multiple of these rows, which suits every register tile.
BLOCK_ROWS = 24
# What the stages may hand on for one such block.
BLOCK_BYTES = 256 * 1024
# Starting a register tile.
TILE_CYCLES = 40
# Starting a panel.
PANEL_CYCLES = 400
# Starting a strip.
STRIP_CYCLES = 500

# ---- Resizing, where they change no bit: `python -m benchmarks.resize`, on Emerald Rapids.

# What a tile with a ring keeps in the first cache.
RESAMPLED_RING_BYTES = 28 * 1024
# What a tile without a ring keeps there, for one chunk of its rows.
RESAMPLED_CHUNK_BYTES = 10 * 1024
# The most that a tile's weights along the row should take.
RESAMPLED_WEIGHT_BYTES = 256 * 1024
# The most taps down the rows that a tile should have in all.
RESAMPLED_ROW_TAPS = 4096
# The rows that share each load of weights.
RESAMPLED_BAND = 4
# The most vectors of a pixel that a tile takes.
RESAMPLED_VECTORS = 16
# The most vectors that a tap is shuffled out of.
RESAMPLED_PIECES = 8
# The tiles for each thread.
RESAMPLED_TILES = 4
# The most taps that are written out.
RESAMPLED_UNROLLED_TAPS = 4
# A chunk should be at least so many times as long as its halo.
RESAMPLED_HALOS = 12

# ---- Interpolating, which changes no bit: `python -m benchmarks.sampling`, on Ice Lake.

# The sides of a warp's tile, in pixels.
WARP_COLUMNS, WARP_ROWS, WARP_PLANES = 4096, 32, 4
# The elements in a row of that tile, where the vectors run along the channels.
WARP_ELEMENTS = 4096
# Many rows of a slanting warp read one cache line of bytes, which stays in L1 at this width.
BYTE_WARP_COLUMNS = 1024
# A warp asks for its input so many rows ahead, once for every so many bytes.
WARP_ROWS_AHEAD, WARP_BYTES_PER_FETCH = 8, 32
# It asks for its output and its coordinates so many bytes ahead.
WARP_DISTANCE = 2048
# The vectors by which each step of a gathering kernel runs behind the one before it.
GATHERING_LAG = 2
# The prologue of so many taps costs as that of one, since it runs while others are being copied.
TAPS_BEHIND_COPIES = 4
# So many copies of taps are written out.
UNROLLED_COPIES = 16
# The elements of a row that a separable tile has, and its rows.
SEPARABLE_PIECE, SEPARABLE_ROWS = 2048, 256
# The most elements of input that lie under such a row, unless it takes just its taps.
SUMMED_ROW = 16384

# ---- Labels, distances, scatters and selection: `python -m benchmarks.objects`, on Ice Lake.

# What labelling spends on a row, whatever its length.
STRIP_ROW_CYCLES = 100
# A strip that is linked by itself has at least so many elements, and there are at most so many.
LINKED_ELEMENTS = 32768
MOST_LINKED_STRIPS = 64
# In the time that union-find takes for a run: its time for a word, and what a flood is charged for
# spreading a word to one neighbour. The charge is several times the cost, as spreading may not end.
LINKED_WORD_COST = 6
SPREAD_COST = 8
# A distance transform tries each of up to so many steps in turn, and halves its search beyond.
NEAR_STEPS = 32
# The next four set the order of a scatter's sums. A part has at least so many elements, and so many
# more for each place of its table.
SCATTER_PART = 32768
SCATTER_USES = 2
MOST_SCATTER_PARTS = 16
# Up to so many runs of one place among 64 elements are each combined in registers.
SCATTER_RUNS = 10
