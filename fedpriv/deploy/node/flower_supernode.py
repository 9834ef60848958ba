"""Flower's `flower-supernode`, in a process that ends when its main loop does.

After a broken TLS handshake the loop returns, while a thread of its web server keeps the process
alive. It would then look healthy for ever and fetch nothing.
"""

import os
import sys
import traceback

from flwr.supernode.cli import flower_supernode

if __name__ == "__main__":
    try:
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)
