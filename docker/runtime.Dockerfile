# A locked Python with one published wheel and its dependencies, on the tester's small base.
ARG TESTER
FROM ${TESTER} AS install
COPY python/ /opt/wainwright/python/
COPY wheels/ /wheels/
COPY uv /usr/bin/uv
RUN uv venv --quiet --python /opt/wainwright/python/bin/python /opt/venv \
 && uv pip install --quiet --python /opt/venv --no-index --no-cache --compile-bytecode /wheels/*.whl

FROM ${TESTER}
COPY --from=install /opt/ /opt/
ENV PATH=/opt/venv/bin:/usr/bin:/bin
# NVIDIA's container runtime reads this to decide which driver libraries to mount.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER nobody
WORKDIR /tmp
CMD ["python"]
