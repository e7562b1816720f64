"""The server of lesson 15, and the one client that it has.

It runs as a script that needs only Python itself. A variable in its environment says how often it
tidies up, so that a trial can change that.
"""

import os
import socket
import sys
import time

_REQUESTS = 1000


def serve(port: int, fork_every: int) -> None:
    """Answers each request from a table, and now and then tidies up or takes a snapshot."""
    tidy_every = int(os.environ.get("TIDY_EVERY", 1))
    table = b"x" * (64 << 20 if fork_every else 1 << 10)
    listener, served = socket.create_server(("127.0.0.1", port)), 0
    while True:
        with listener.accept()[0] as client:
            while client.recv(1):
                served += 1
                if served % tidy_every == 0:
                    for _ in range(tidy_every):
                        sum(range(500))  # This stands for one request's housekeeping.
                if fork_every and served % fork_every == 0:
                    if not os.fork():
                        os._exit(0)  # A real server's child would write the table to a file.
                    os.wait()
                client.send(table[:1])


def ask(port: int) -> None:
    """Times one request after another, and prints a summary in the layout of wrk's."""
    times = []
    with socket.create_connection(("127.0.0.1", port)) as server:
        for _ in range(_REQUESTS):
            began = time.perf_counter()
            server.send(b"?")
            server.recv(1)
            times.append(time.perf_counter() - began)
    us, seconds = sorted(1e6 * each for each in times), sum(times)
    print(f"Latency {sum(us) / len(us):.0f}us - {us[-1]:.0f}us -")
    print(f"50% {us[len(us) // 2]:.0f}us\n99% {us[len(us) * 99 // 100]:.0f}us")
    print(f"{len(us)} requests in {seconds:.4f}s,\nRequests/sec: {len(us) / seconds:.2f}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
