"""Clients with TLS settings of their own get their answers in a replay."""

import pytest

from tests.support.origin import make_certificate

CURVES = """
    for version in 1.2 1.3; do for curves in P-384:P-256 X25519:P-256; do
        curl -sS --tls-max $version --curves $curves "$0"
    done; done
    curl -sS --curves P-384 "$0"
"""
OWN_CA_FILE = """
    import sys, urllib3
    print(urllib3.PoolManager(ca_certs=sys.argv[2]).request("GET", sys.argv[1]).json())
"""
NO_CA_FILE = """
    import os, sys, urllib3
    print(urllib3.PoolManager(ca_certs=False).request("GET", sys.argv[1]).json())
    os.fstat(0)
"""
COUNTED_LOADS = """
    import ssl, sys, httpx, httpx2
    loads, load = [], ssl.SSLContext.load_verify_locations
    ssl.SSLContext.load_verify_locations = lambda *a, **k: loads.append(load(*a, **k))

    def counted(client_class):
        loads.clear()
        client = client_class()
        print(len(loads), end=" ")
        return client

    for module in httpx, httpx2:
        print(counted(module.Client).get(sys.argv[1]).text, end=" ")
        counted(module.AsyncClient)
"""


@pytest.mark.installed
def test_a_client_connects_whichever_curves_it_prefers_or_allows(project, origin):
    origin.routes["*"] = lambda _: 7
    project.preloaded.record(["sh", "-c", 'for n in 1 2 3 4 5; do curl -sS "$0"; done', origin.url])
    assert project.replay(["sh", "-ec", CURVES, origin.url]).stdout == "77777"


def test_urllib3_with_a_ca_file_of_its_own_trusts_retape(project, origin):
    origin.routes["*"] = lambda _: 7
    command = [*project.agent(OWN_CA_FILE), origin.url, make_certificate(project.path)]
    project.record(["curl", "-sS", origin.url])
    assert project.replay(command).stdout == "7\n"


def test_urllib3_with_false_for_its_ca_file_keeps_standard_input_open(project, origin):
    origin.routes["*"] = lambda _: 7
    command = ["sh", "-c", '"$@" </dev/null', "sh", *project.agent(NO_CA_FILE), origin.url]
    project.record(["curl", "-sS", origin.url])
    assert project.replay(command).stdout == "7\n"


def test_an_httpx_client_loads_its_ca_file_once(project, origin):
    origin.routes["*"] = lambda _: 7
    command = [*project.agent(COUNTED_LOADS), origin.url]
    project.record(["curl", "-sS", origin.url, origin.url])
    assert project.replay(command).stdout == "1 7 1 1 7 1 "
