# The proxy's container, for an engine that shares no files with the runner.
# The runner builds it, from a context that sandbox/remote/image.py puts together.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
ENV PYTHONPATH=/opt/replay/runner
COPY requirements.txt /opt/
# A base that has the libraries builds with no network.
RUN python -c 'import sys; sys.exit(sys.version_info < (3, 13) and "Python 3.13 or later is needed")' \
    && (python -c 'import pydantic, mitmproxy.version as v; assert v.VERSION.startswith("12.2.")' 2>/dev/null \
    || python -m pip install --no-cache-dir -r /opt/requirements.txt)
COPY replay /opt/replay/
# The C sources are there when the runner has no init for this engine's processor.
RUN if [ -d /opt/replay/images ]; then \
        (command -v cc || (apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev)) \
        && python /opt/replay/images/build_hook.py; \
    fi \
    && python -m compileall -q /opt/replay/runner \
    && (python -m compileall -q -x 'site-packages|/test' /usr/local/lib || true) \
    && python -c 'import os; os.mkdir("/stage"); os.chmod("/stage", 0o1777)'
ENTRYPOINT []
CMD ["python", "-m", "replay_runner.proxy.remote_main"]
