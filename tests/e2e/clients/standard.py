"""Posts to each URL given with the standard library's clients. Runs on Python 3.9."""

import http.client
import ssl
import sys
import urllib.request
from urllib.parse import urlsplit

for base in sys.argv[1:]:
    url = urlsplit(base)
    if url.scheme == "https":
        # A context that trusts nothing, so the CA variables cannot be what makes this work.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        connection = http.client.HTTPSConnection(url.netloc, context=context)
    else:
        connection = http.client.HTTPConnection(url.netloc)
    for name in ("http.client", "http.client-again"):
        connection.request("POST", f"/{name}", b"hello")
        print(connection.getresponse().read().decode())

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    print(opener.open(f"{base}/urllib", b"hello").read().decode())
