"""Calls each URL with httplib2: as it comes, with its proxies off, and with its own CAs."""

import os
import sys

import httplib2

for url in sys.argv[1:]:
    for options in ({}, {"proxy_info": None}, {"ca_certs": os.environ["ORIGIN_CA"]}):
        print(httplib2.Http(timeout=30, **options).request(f"{url}/items", "POST", "body")[1])
