# An agent in this project uses http://gateway:8470/token=${REPLAY_GATEWAY_TOKEN}/openai/v1.
services:
  gateway:
    build:
      context: ../..
      dockerfile: images/gateway/Dockerfile
      args:
        BASE_IMAGE: "${BASE_IMAGE:-python:3.13-slim}"
    command:
      - --upstream=openai=https://api.openai.com
      - --upstream=anthropic=https://api.anthropic.com
      # For an agent that is a server. Publish port 8471 in place of its own.
      # - --agent=http://agent:8000
    environment:
      REPLAY_GATEWAY_TOKEN: "${REPLAY_GATEWAY_TOKEN:?make one with openssl rand -hex 16}"
      # The key of the machines that replay these traces. The container cannot keep one of its own.
      REPLAY_KEY: "${REPLAY_KEY:-}"
    ports:
      - "127.0.0.1:${GATEWAY_PORT:-8470}:8470"
    volumes:
      - traces:/data
    restart: unless-stopped
    stop_grace_period: 60s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  traces:
