"""What the recording proxy and the replay server both need: certificates, routes and access."""
