"""Which recorded exchange answers a request, and the response that is made from it."""
