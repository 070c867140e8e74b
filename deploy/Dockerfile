# From the repository's root: docker build -f deploy/Dockerfile -t phaselock:0.1.0 .

# The full image has the compiler that better-sqlite3 needs where it has no prebuilt binary.
FROM node:24-bookworm AS build
WORKDIR /build
COPY package.json package-lock.json ./
# The sources that `prepare` would build come later, so that this layer stays cached.
RUN npm pkg delete scripts.prepare && npm ci --no-audit --no-fund
COPY tsconfig.json buf.yaml ./
COPY scripts scripts
COPY proto proto
COPY src src
RUN npm run build
RUN npm prune --omit=dev --no-audit --no-fund

FROM node:24-bookworm-slim
WORKDIR /opt/phaselock
COPY --from=build /build/node_modules node_modules
COPY --from=build /build/dist dist
COPY package.json ./
COPY proto proto
COPY templates templates
RUN ln -s /opt/phaselock/dist/cli/main.js /usr/local/bin/phaselock
ENV NODE_ENV=production
# Node 24 sizes its young generation by the memory that it sees: up to 128 MiB, where the daemons need 32.
ENV NODE_OPTIONS=--max-semi-space-size=16
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["phaselock"]
CMD ["--help"]
