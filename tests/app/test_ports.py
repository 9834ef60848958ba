"""Two nodes that start on one machine must not pick the same port."""

import contextlib
import socket

from fedpriv.app.processes import free_port, reserved


def test_a_reserved_port_is_given_to_nobody_else_and_a_server_can_take_it():
    ports = {free_port() for _ in range(100)}
    with contextlib.ExitStack() as stack:
        for port in ports:
            stack.enter_context(reserved(port))
        # Linux picks among about 7,000 ports, so without the reservation some 25 would recur.
        assert not ports & {free_port() for _ in range(2000)}
        socket.create_server(("127.0.0.1", ports.pop())).close()
