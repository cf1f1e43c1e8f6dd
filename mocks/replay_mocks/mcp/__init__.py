"""The Model Context Protocol, as it appears in recorded exchanges."""
