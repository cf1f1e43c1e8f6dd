"""The processes that speak network protocols: the gateway and the forwarder."""
