# From the repository's root: docker build -f compose/Dockerfile -t muntin .
FROM python:3.11-slim

COPY pyproject.toml README.md requirements/demo.txt /build/
COPY src /build/src
RUN pip install --no-cache-dir --constraint /build/demo.txt /build \
    && rm -r /build \
    && useradd --create-home --uid 10001 muntin \
    && install --directory --owner muntin /state

WORKDIR /app
COPY compose/features.py compose/load.py compose/

USER 10001
ENV MUNTIN_STATE=/state NUMBA_CACHE_DIR=/home/muntin/kernels
VOLUME /state
EXPOSE 6066
CMD ["muntin", "--help"]
