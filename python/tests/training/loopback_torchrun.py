"""torchrun with two ranks, whose store listens only on loopback.

torchrun's own store would listen on every interface. It shares one that its process already has on the same port.
"""

import socket
import sys

import torch.distributed as dist
from torch.distributed.run import main

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = dist.TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
