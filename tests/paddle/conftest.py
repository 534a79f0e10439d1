import pytest
from support.players import Server


@pytest.fixture
def serve(processes):
    """serve(era, n_trainers, *flags) makes a Server, whose players hang up before it stops."""
    servers = []

    def start(*arguments):
        servers.append(Server(processes, *arguments))
        return servers[-1]

    yield start
    for server in servers:
        for player in server.players:
            player.channel.close()
