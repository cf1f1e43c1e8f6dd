# A recorded MCP server or HTTP API, served on port 8000.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
ENV PYTHONPATH=/mock
COPY requirements.txt /mock/
# A base that has the libraries builds with no network.
RUN python -c 'import sys; sys.exit(sys.version_info < (3, 13) and "Python 3.13 or later is needed")' \
    && (python -c 'import brotli, click, h11, pydantic.root_model, uvicorn, wsproto, zstandard' 2>/dev/null \
    || python -m pip install --no-cache-dir -r /mock/requirements.txt)
USER 65534:65534
EXPOSE 8000
ENTRYPOINT ["python", "-m", "replay_mocks", "/mock/mock.json", "--overrides", "/mock/overrides.toml"]
CMD ["--http", "8000", "--host", "0.0.0.0"]
COPY replay_mocks /mock/replay_mocks
COPY mock.json overrides.toml /mock/
