# The layout that build scripts expect of a manylinux image. The locked compiler, Python and CUDA
# toolkit are mounted read-only under /opt/wainwright, so one small image serves every cell.
ARG TESTER
FROM ${TESTER}
ARG PYTHONS
# Builds run as the calling user, so the folder that a project's hooks install to is open.
RUN mkdir -p /opt/python \
 && for folder in ${PYTHONS}; do ln -s /work/venv "${folder}"; done \
 && mkdir -m 1777 /usr/local
