"""The CPU backend: explicit vector code for x86 and Arm, and the thread pool that runs it."""
