"""Calls DynamoDB at each URL given: by the proxy variables, and with them switched off."""

import sys

import _quick  # noqa: F401
import boto3
from botocore.config import Config

session = boto3.Session("testing", "testing", region_name="eu-west-1")
for base in sys.argv[1:]:
    for config in (None, Config(proxies={})):
        client = session.client("dynamodb", endpoint_url=base, config=config)
        print(client.list_tables()["TableNames"])
