# `replay gateway`, on ports 8470 and 8471, with its store in /data.
# From the top of the repository: docker build -f images/gateway/Dockerfile -t replay-gateway .
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
ENV PYTHONPATH=/opt/replay REPLAY_STORE=/data
COPY pyproject.toml constraints.txt /opt/replay/
# A base that has the libraries builds with no network.
RUN python -c 'import sys; sys.exit(sys.version_info < (3, 13) and "Python 3.13 or later is needed")' \
    && (python -c 'import click, mitmproxy, pydantic.root_model, re2' 2>/dev/null \
    || (cd /opt/replay \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > requirements.txt \
    && python -m pip install --no-cache-dir -r requirements.txt -c constraints.txt))
# The sources alone, since the gateway starts no sandbox and so needs no C compiler.
COPY mocks runner /opt/replay/
RUN python -m compileall -q /opt/replay \
    && python -c 'import os; os.mkdir("/data", 0o700); os.chown("/data", 65534, 65534)'
USER 65534:65534
# A replay.toml mounted here sets [redact] and [agent].
WORKDIR /etc/replay
VOLUME /data
EXPOSE 8470 8471
HEALTHCHECK --interval=2s --retries=30 CMD ["python", "-S", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8470); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["python", "-m", "replay_runner", "gateway", "--host", "0.0.0.0"]
