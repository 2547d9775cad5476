"""Running calls beside each other."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def while_running(loops, main):
    """Calls `main` once each of `loops` is repeating in its own thread, and returns its result."""
    stop, started = threading.Event(), threading.Barrier(len(loops) + 1)
    sys.setswitchinterval(1e-4)

    def repeat(loop):
        started.wait()
        loop()
        while not stop.is_set():
            loop()

    with ThreadPoolExecutor(len(loops)) as pool:
        futures = [pool.submit(repeat, loop) for loop in loops]
        started.wait()
        try:
            result = main()
        finally:
            stop.set()
        for future in futures:
            future.result()
    return result
