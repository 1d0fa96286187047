# A host for the works in tasks.py. Put the wheel from scripts/release into vendor/, unless your index has it.
#   docker build -t tasks . && docker run -v tasks:/data --stop-timeout 130 -e WORKROLE_TOKEN -p 8080:8080 tasks
# The program needs glibc, so Alpine will not do.
FROM python:3.13-slim
WORKDIR /app
COPY requirements.txt vendor*/ /tmp/install/
RUN pip install --no-cache-dir --find-links /tmp/install --requirement /tmp/install/requirements.txt
COPY tasks.py ./
RUN useradd --system app && install --directory --owner app /data
USER app
# For several containers, give each the same postgres:// URL instead.
ENV WORKROLE_STORE=/data/workrole.db WORKROLE_LISTEN=0.0.0.0:8080
VOLUME /data
EXPOSE 8080
HEALTHCHECK CMD ["workrole", "health"]
CMD ["workrole", "run", "tasks.py"]
