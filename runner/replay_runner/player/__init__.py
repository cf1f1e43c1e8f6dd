"""The web page that plays a trace, and the JSON API that serves it."""
