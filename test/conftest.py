import os

# Tests run in parallel processes, and results must not depend on the number of cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
