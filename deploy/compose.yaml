# Not yet tried with a container engine. docs/operating/deployment.md has the steps.
name: headway

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: headway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username=headway, --host=127.0.0.1]
      interval: 2s
      retries: 30

  headway:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      HEADWAY_DATABASE: postgresql://headway@postgres/headway
      PGPASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - ./config:/home/headway/.config/headway:ro
    # Put a proxy with TLS in front before you open this to other hosts.
    ports:
      - 127.0.0.1:4318:4318

volumes:
  postgres:
