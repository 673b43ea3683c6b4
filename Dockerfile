FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/modelgate
ENV VIRTUAL_ENV=/opt/modelgate UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
# As constraints, the lock file gives versions and hashes without bringing in the development tools.
COPY pyproject.toml requirements.lock ./
RUN uv pip install --require-hashes --constraint requirements.lock -r pyproject.toml --extra postgres --extra otel
COPY README.md LICENSE ./
COPY src src
RUN uv pip install --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home modelgate && install -d -m 700 -o modelgate -g modelgate /data
COPY --from=build /opt/modelgate /opt/modelgate
ENV PATH=/opt/modelgate/bin:$PATH
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=8s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["modelgate", "serve", "--host", "0.0.0.0", "--data", "/data"]
