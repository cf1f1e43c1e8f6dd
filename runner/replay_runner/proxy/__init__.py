"""The processes that speak network protocols: the proxy and the forwarder."""
