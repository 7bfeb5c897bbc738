# docker build --target serving -t lcg-serving .
# docker build --target training -t lcg-training .
# See docs/docker.md.

# Any Debian or Ubuntu image with Python 3.11 or newer, whose pip may install for all users.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM ${BASE_IMAGE} AS base
# Anyone may write to the home folder, which holds the caches, so that `docker run --user` works too.
RUN useradd --uid 10001 --user-group lcg && install -d -m 1777 /home/lcg


# The dependencies come from pyproject.toml alone, so that a change of the code does not install them again.
FROM base AS requirements
# cpu; cuda, for CUDA and TensorRT; or cuda-rtx, for CUDA and TensorRT for RTX
ARG ACCELERATOR=cpu
ARG EXTRAS="openvino hub registry"
WORKDIR /requirements
COPY pyproject.toml .
RUN case "$ACCELERATOR" in \
        cpu) gpu= ;; \
        cuda) gpu=tensorrt ;; \
        cuda-rtx) gpu=tensorrt-rtx ;; \
        *) echo "ACCELERATOR is cpu, cuda or cuda-rtx, not '$ACCELERATOR'." >&2; exit 1 ;; \
    esac \
    && list='import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
extras = [project["optional-dependencies"][name] for name in sys.argv[1].replace(",", " ").split()]; \
print(*sum(extras, project["dependencies"]), sep="\n")' \
    && python3 -c "$list" "serve $gpu $EXTRAS" <pyproject.toml >serving.txt \
    && python3 -c "$list" "pipeline s3 $gpu $EXTRAS" <pyproject.toml >training.txt


FROM base AS wheel
COPY . /source
RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source


FROM base AS training
ARG ACCELERATOR=cpu
# The usual torch wheel brings several GB of CUDA. Empty takes whatever pip is set up to find.
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
# git is for `dvc exp`, and wget for KubeRay's probes. Debian drops old versions, so a pin would soon fail.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends git wget && rm -rf /var/lib/apt/lists/*
COPY --from=requirements /requirements/training.txt /requirements.txt
RUN if [ "$ACCELERATOR" = cpu ] && [ -n "$TORCH_CPU_INDEX" ]; then \
        python3 -m pip install --no-cache-dir --no-deps --index-url "$TORCH_CPU_INDEX" "$(grep '^torch' /requirements.txt)"; \
    fi \
    && python3 -m pip install --no-cache-dir --requirement /requirements.txt
COPY --from=wheel /wheel /wheel
RUN python3 -m pip install --no-cache-dir --no-deps /wheel/*.whl && install -d -o lcg -g lcg /project
ENV HOME=/home/lcg USER=lcg
USER 10001:10001
WORKDIR /project
CMD ["dvc", "repro"]


FROM base AS serving
COPY --from=requirements /requirements/serving.txt /requirements.txt
RUN python3 -m pip install --no-cache-dir --requirement /requirements.txt
COPY --from=wheel /wheel /wheel
RUN python3 -m pip install --no-cache-dir --no-deps /wheel/*.whl
ENV HOME=/home/lcg USER=lcg
USER 10001:10001
WORKDIR /home/lcg
EXPOSE 8000
HEALTHCHECK --start-period=5m \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
# Every address of the container. `docker run -p` decides who can reach them.
ENTRYPOINT ["lcg", "serve", "--host", "0.0.0.0"]
CMD ["/bundle"]
