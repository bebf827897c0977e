"""Each test fails when a release of mitmproxy moves what one of the patches relies on."""

import asyncio
import inspect
import subprocess
import sys

import pytest
from mitmproxy.proxy.layers import http as http_layer

from retape.proxy.mitm import patches

pytestmark = pytest.mark.slow


def test_the_unused_addons_load_only_when_they_are_asked_for():
    script = """if True:
        import sys, retape.proxy.mitm.live_proxy, mitmproxy.addons
        assert "flask" not in sys.modules
        assert mitmproxy.addons.default_addons() and "flask" in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("Http1Client", "read_headers"),
        ("Http1Server", "read_body"),
        ("HttpStream", "state_wait_for_request_headers"),
    ],
)
def test_mitmproxy_makes_the_replaced_classes_by_name_and_has_the_overridden_method(name, method):
    ours = getattr(http_layer, name)
    assert ours.__module__ == patches.__name__
    assert f"{name}(" in inspect.getsource(http_layer).replace(f"class {name}(", "")
    assert list(inspect.signature(getattr(ours.__bases__[-1], method)).parameters) == [
        "self",
        "event",
    ]


def test_a_master_is_made_and_takes_over_an_accepted_connection(tmp_path):
    async def exchange():
        engine, manager = patches.new_master(str(tmp_path)), patches.proxyserver.Proxyserver()
        engine.addons.add(manager, patches.next_layer.NextLayer())
        engine.options.update(server=False)
        await engine.running()
        async with await asyncio.start_server(
            patches.stream_handler(manager), "127.0.0.1"
        ) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"not http\r\n\r\n")
            answer = await reader.read()
            writer.close()
        return answer

    assert asyncio.run(exchange()).startswith(b"HTTP/1.1 400")


def test_an_upstream_tunnel_can_still_be_asked_to_send_its_own_connect():
    assert list(inspect.signature(patches.HttpUpstreamProxy.make).parameters)[1] == "send_connect"
