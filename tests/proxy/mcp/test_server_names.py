from retape.proxy.mcp.server_names import server_name


def test_a_servers_name_is_the_same_on_another_machine():
    def name(command, home):
        return server_name(command.split(), f"{home}/shop", home)

    here = name("/home/a/shop/.venv/bin/python3.12 /home/a/shop/mcp/files.py /tmp/x1", "/home/a")
    assert here == name("python ./mcp/files.py /var/folders/zz/T/y2", "/Users/b")
    assert name("npx -y @acme/files", "/home/a") == "acme-files"
    commands = ["python a/main.py", "python b/main.py", "db --on one", "db --on two", "db /srv/x"]
    assert len({name(command, "/home/a") for command in commands}) == len(commands)
