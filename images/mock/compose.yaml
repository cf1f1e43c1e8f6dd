services:
  mock:
    image: "@TAG@"
    build:
      context: .
      args:
        BASE_IMAGE: "@BASE_IMAGE@"
    ports:
      - "127.0.0.1:${MOCK_PORT:-8000}:8000"
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python, -S, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]
      interval: 2s
      retries: 30
