"""The script that runs first inside a sandbox, and then becomes the program.

It opens the sandbox's listening ports and hands them to the supervisor, which also tells the supervisor that the
sandbox works. Its arguments are the descriptor to send them on, the ports to forward, and the command. The first port
that it sends is the proxy's, unless the ports are `none`.
"""

import os
import signal
import socket
import sys

NO_NETWORK = "none"


def _enter(channel: str, ports: str, *command: str) -> None:
    servers = []
    if ports != NO_NETWORK:
        servers = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split()]
        servers.insert(0, socket.create_server(("127.0.0.1", 0)))
        proxy = f"http://127.0.0.1:{servers[0].getsockname()[1]}"
        for name, value in {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1"}.items():
            os.environ[name] = os.environ[name.upper()] = value
    with socket.socket(fileno=int(channel)) as supervisor:
        socket.send_fds(supervisor, [b"ready"], [server.fileno() for server in servers])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        _enter(*sys.argv[1:])
    except OSError as error:
        print(f"{sys.argv[3]} could not be started in the sandbox: {error.strerror}.", file=sys.stderr)
        sys.exit(127)
