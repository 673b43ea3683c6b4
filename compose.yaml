# One API node and two workers, on PostgreSQL and an S3 server. docs/operations.md says how to start it.
name: modelgate

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: modelgate
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}

x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    <<: *s3-credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ALLOW_HTTP: "true"
    MODELGATE_BLOB_URL: s3://modelgate
    MODELGATE_DATABASE_URL: postgresql://modelgate:${POSTGRES_PASSWORD:?set it in .env}@postgres/modelgate
    MODELGATE_ADMIN_TOKEN: ${MODELGATE_ADMIN_TOKEN:?set it in .env}
    MODELGATE_SECRET_KEY: ${MODELGATE_SECRET_KEY:?set it in .env}
    MODELGATE_OLD_SECRET_KEY:
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:

services:
  api:
    <<: *node
    command: [--role, api]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["api:/data"]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  worker:
    <<: *node
    command: [--role, worker]
    deploy: {replicas: 2}
    # The first node to start writes the default tenant's key to its own folder. That should be one that is kept.
    depends_on:
      api: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: modelgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, modelgate]
      interval: 5s
      start_period: 60s

  # It makes the bucket at the first write.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment: *s3-credentials
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://s3:8333/healthz"]
      interval: 5s
      start_period: 60s

volumes:
  api:
  postgres:
  s3:
