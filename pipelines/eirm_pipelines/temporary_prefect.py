"""Prefect's temporary server as a program. It serves the socket whose descriptor it is given, until its input ends."""

import gc
import os
import signal
import socket
import sys
from threading import Thread


def main() -> None:
    Thread(target=_stop_with_parent, daemon=True).start()
    gc.disable()  # Starting makes many objects and little garbage.
    from prefect.server.api.server import create_app
    from uvicorn import Config, Server

    server = Server(Config(create_app(ephemeral=True), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()
    server.run([socket.socket(fileno=int(sys.argv[1]))])


def _stop_with_parent() -> None:
    """The pipe closes even if the parent is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
