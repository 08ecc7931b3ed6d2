# From the repository's root: docker build --file deploy/Dockerfile --tag agent-reach .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
ARG EXTRAS=amqp,aws,grpc,mysql,otel,postgres,redis,s3,soap
WORKDIR /build
COPY LICENSE README.md pyproject.toml requirements.txt ./
COPY src src
RUN python -m venv /build/tools \
    && /build/tools/bin/pip install --no-cache-dir --constraint requirements.txt hatchling \
    && /build/tools/bin/hatchling build --target wheel
RUN python -m venv /opt/agent-reach \
    && /opt/agent-reach/bin/pip install --no-cache-dir --constraint requirements.txt "$(echo dist/*.whl)[$EXTRAS]"

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/agent-reach agent-reach
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/agent-reach \
    && install -d -o 10001 -g 10001 -m 755 /var/lib/agent-reach/passwords
COPY --from=build /opt/agent-reach /opt/agent-reach
COPY deploy/agent-reach.sh /usr/local/bin/agent-reach
COPY deploy/make-passwords.sh /usr/local/bin/make-passwords
RUN chmod 755 /usr/local/bin/agent-reach /usr/local/bin/make-passwords
ENV AGENT_REACH_HOME=/var/lib/agent-reach
USER 10001:10001
VOLUME /var/lib/agent-reach
EXPOSE 8080 8090
# It asks where the gateway says that it listens, so another port or a certificate needs no change here.
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["/opt/agent-reach/bin/python", "-c", \
    "import httpx; from agent_reach.server.home import Home; httpx.get(Home().addresses()['url'] + '/readyz', verify=False, trust_env=False).raise_for_status()"]
ENTRYPOINT ["agent-reach"]
CMD ["serve", "--host", "0.0.0.0"]
