"""The support agent's task and its three tools. They know nothing about retape or any framework.

The defaults are those of services.py.
"""

import json
import os
import smtplib
import sqlite3
from contextlib import closing
from email.message import EmailMessage
from urllib.request import urlopen

SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8766")
MAIL_PORT = int(os.environ.get("MAIL_PORT", "8025"))
MODEL = "gpt-4o-mini"
CONNECTION = {
    "base_url": os.environ.get("OPENAI_BASE_URL", f"{SHOP_URL}/v1"),
    "api_key": os.environ.get("OPENAI_API_KEY", "not-needed"),
}

INSTRUCTIONS = "You answer a shop's customers. Look facts up before you write to anyone."
TASK = os.environ.get("TASK", "ada@example.com asks where the last order is. Reply by mail.")


def find_customer(email: str) -> dict:
    """Look up a customer and the number of their last order.

    Args:
        email: The customer's mail address.
    """
    with closing(sqlite3.connect("file:customers.db?mode=ro", uri=True)) as database:
        query = "SELECT name, last_order, newsletter FROM customers WHERE email = ?"
        row = database.execute(query, [email]).fetchone()
    if row is None:
        raise LookupError(f"no customer has the address {email}")
    return {"name": row[0], "last_order": row[1], "newsletter": bool(row[2])}


def get_order(number: int) -> dict:
    """Ask the shop for the state of an order.

    Args:
        number: The order's number.
    """
    with urlopen(f"{SHOP_URL}/orders/{number}", timeout=30) as response:
        return json.load(response)


def send_mail(to: str, text: str) -> str:
    """Send a mail to a customer.

    Args:
        to: The customer's mail address.
        text: What to say.
    """
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "support@example.com", to, "Your order"
    mail.set_content(text)
    with smtplib.SMTP("127.0.0.1", MAIL_PORT, local_hostname="localhost", timeout=30) as server:
        server.send_message(mail)
    return f"Sent to {to}."


TOOLS = [find_customer, get_order, send_mail]
