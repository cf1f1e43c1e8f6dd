"""The stand-in world: recorded exchanges, wire codecs and matching."""
