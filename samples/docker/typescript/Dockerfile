# A host for the works in src/tasks.ts. Put the npm archive from scripts/release into vendor/, or name the version in
# package.json if your registry has it.
#   docker build -t tasks . && docker run -v tasks:/data --stop-timeout 130 -e WORKROLE_TOKEN -p 8080:8080 tasks
# The program needs glibc, so Alpine will not do.
FROM node:22-slim AS build
WORKDIR /app
COPY . .
RUN npm install --no-audit --no-fund && npm run build && npm prune --omit=dev --no-audit --no-fund

FROM node:22-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN install --directory --owner node /data
USER node
# For several containers, give each the same postgres:// URL instead.
ENV WORKROLE_STORE=/data/workrole.db WORKROLE_LISTEN=0.0.0.0:8080 PATH=/app/node_modules/.bin:$PATH
VOLUME /data
EXPOSE 8080
HEALTHCHECK CMD ["workrole", "health"]
CMD ["workrole", "run", "dist/tasks.js"]
