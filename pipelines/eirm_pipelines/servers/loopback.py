"""Servers that we start listen on this machine only."""

import socket
import subprocess
import time

HOST = "127.0.0.1"


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((HOST, preferred)) as probe:
            return probe.getsockname()[1]
    except OSError:
        if not preferred:
            raise
        return free_port()


def wait_for_port(port: int, server: subprocess.Popen) -> bool:
    """False if the server ended instead."""
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return True
        time.sleep(0.1)
    return False
