"""Contracts: what agents really asked of an MCP server, and whether a server still honours it."""
