services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: desk, POSTGRES_PASSWORD: only-for-development }
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro"]
  redis:
    image: redis:8
    ports: ["127.0.0.1:6379:6379"]
