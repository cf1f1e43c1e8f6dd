"""The service's addresses. The model's client reads OPENAI_API_KEY and OPENAI_BASE_URL itself."""

import os

DATABASE_URL = os.environ["DATABASE_URL"]
REDIS_URL = os.environ["REDIS_URL"]
PAYMENTS_ADDRESS = os.environ["PAYMENTS_ADDRESS"]
SMTP_HOST = os.environ.get("SMTP_HOST", "localhost")
SMTP_PORT = int(os.environ.get("SMTP_PORT", "1025"))
MODEL = os.environ.get("MODEL", "gpt-4.1-mini")
