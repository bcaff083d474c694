"""usage: own_mappings.py MODEL

Maps a locked file and the model itself beside llama.cpp, and prints what became of each.
"""

import fcntl
import json
import mmap
import os
import sys

from llama_cpp import Llama


def mapped(descriptor: int, length: int) -> mmap.mmap:
    return mmap.mmap(descriptor, length, mmap.MAP_SHARED, mmap.PROT_READ)


def is_locked(path: str) -> bool:
    child = os.fork()
    if child == 0:
        try:
            fcntl.lockf(os.open(path, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] != 0


if __name__ == "__main__":
    model = Llama(sys.argv[1], n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    database = os.open("database", os.O_RDWR | os.O_CREAT)
    os.write(database, b"rows")
    fcntl.lockf(database, fcntl.LOCK_EX)
    weights = os.open(sys.argv[1], os.O_RDONLY)
    views = [mapped(database, 0), mapped(weights, 0), mapped(weights, 4096)]
    model.eval([1])
    starts = [view[:4].decode() for view in views]
    print(json.dumps({"locked": is_locked("database"), "starts": starts}))
