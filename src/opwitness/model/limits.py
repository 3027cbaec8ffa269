"""What a case may hold and use. A file past these is refused before anything is allocated."""

MAX_FILE_BYTES = 64 << 20
MAX_NESTING = 32
MAX_RANK = 16
MAX_ELEMENTS = 1 << 24  # Per tensor, for its values and for the storage that its strides span.
# For a tensor that is marked far: its storage is only reserved, but each element may take a page.
MAX_FAR_SPAN, MAX_FAR_ELEMENTS = 1 << 33, 1 << 12
MAX_CASE_ELEMENTS = 1 << 26
MAX_CALLS = 64
MAX_LIST_ITEMS = 1 << 12  # Of an argument, or of `expect`.
MAX_TEXT = 1 << 16  # The characters of any string.
# What a process that runs calls may hold, beyond what it had before them.
MAX_CALL_MEMORY = 2 << 30
# The same for PyTorch's own code on a seeded op, where nothing knows how fast the result grows.
MAX_SEEDED_CALL_MEMORY = 128 << 20
MAX_SEEDED_GROWTH = 1 << 18  # The elements of its result, beyond those of its inputs.
MAX_DECOMPOSITION_MEMORY = 256 << 20  # That of `cumsum` needs the square of its input's size.
TAIL_ELEMENTS = 128  # Of a tensor past `MAX_ELEMENTS`, only this many are sent.
# An extension's input that has an offset is a slice from the middle of its storage, which goes on
# for this many elements.
AFTER_A_SLICE = 8
VECTOR_BITS = (128, 256, 512, 1024, 2048)  # The widths that SVE's vectors may have.

# No limit: ATen splits its loops among threads from this many elements on, so we give it some.
THREADED_ELEMENTS, THREADS = 1 << 15, 3
