"""A recorded loopback server that has another port in the replay."""

import socket

AGENT = """
    import os, urllib.request
    print(urllib.request.urlopen(os.environ["URL"]).read().decode())
"""


def test_a_rule_for_the_port_answers_calls_to_a_port_on_which_nothing_listens(project, origin):
    origin.routes["*"] = lambda call: "shipped"
    agent = project.agent(AGENT)
    project.record(agent, env={"URL": f"{origin.url}/orders/7"})
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"{origin.url.rpartition(':')[0]}:{unused.getsockname()[1]}"
        project.replay(agent, env={"URL": f"{url}/orders/7"}, status=1)
        project.write("retape.toml", "[[rules]]\npattern = 'localhost:(\\d+)'\n")
        assert "shipped" in project.replay(agent, env={"URL": f"{url}/orders/7"}).stdout
        project.replay(agent, env={"URL": f"{url}/orders/8"}, status=1)
