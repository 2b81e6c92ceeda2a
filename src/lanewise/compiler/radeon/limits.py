"""The launch limits that compiled Radeon code depends on."""

MAX_GROUP_SIZE = 1024  # work-items; LLVM allows no more
MAX_GROUPS_PER_AXIS = 1 << 20  # per launch part on Tahiti, so that IDs provably fit 32 bits
