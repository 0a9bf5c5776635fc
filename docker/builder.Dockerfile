# The layout that cibuildwheel expects of a manylinux image. The locked compiler, Python and CUDA
# toolkit are mounted read-only under /opt/wainwright, so one small image serves every cell.
ARG TESTER
FROM ${TESTER}
ARG PYTHONS
# Builds run as the calling user, so all that cibuildwheel or a project's hooks write to is open.
RUN mkdir -p /opt/python \
 && for folder in ${PYTHONS}; do ln -s /work/venv "${folder}"; done \
 && mkdir -m 1777 /usr/local \
 && install -m 666 /dev/null /cibuildwheel-ca-bundle.pem
