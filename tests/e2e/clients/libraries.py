"""Posts to each URL given with Python libraries, each set up to ignore the proxy variables.

With OWN_PROXY set, they are told to use that proxy.
"""

import asyncio
import os
import ssl
import sys
import urllib.request

import _quick  # noqa: F401
import aiohttp
import certifi
import httpx
import httpx2
import requests
import urllib3

BODY = b"hello"
PROXY = os.environ.get("OWN_PROXY")


def distrustful():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def blocking(base):
    proxies = urllib.request.ProxyHandler({"http": PROXY, "https": PROXY} if PROXY else {})
    print(urllib.request.build_opener(proxies).open(f"{base}/urllib", BODY).read().decode())

    options = {"ssl_context": distrustful()}
    pool = urllib3.ProxyManager(PROXY, **options) if PROXY else urllib3.PoolManager(**options)
    print(pool.request("POST", f"{base}/urllib3", body=BODY).data.decode())

    session = requests.Session()
    session.trust_env, session.verify = False, certifi.where()
    print(session.post(f"{base}/requests", BODY, proxies={"all": PROXY}).text)

    for library in (httpx, httpx2):
        transport = library.HTTPTransport(trust_env=False, proxy=PROXY)
        with library.Client(transport=transport, trust_env=False) as client:
            print(client.post(f"{base}/{library.__name__}", content=BODY).text)


async def concurrent(base):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=distrustful())) as session:
        for name in ("aiohttp", "aiohttp-again"):
            async with session.post(f"{base}/{name}", data=BODY, proxy=PROXY) as response:
                print(await response.text())

    for library in (httpx, httpx2):
        transport = library.AsyncHTTPTransport(verify=distrustful(), proxy=PROXY)
        async with library.AsyncClient(transport=transport, trust_env=False) as client:
            print((await client.post(f"{base}/{library.__name__}-async", content=BODY)).text)


for base in sys.argv[1:]:
    blocking(base)
    asyncio.run(concurrent(base))
