# The oldest Linux that a manylinux_2_28 wheel promises to run on: glibc 2.28, the C++ library of
# GCC 8 and a shell. It has no compiler. wainwright assembles rootfs/ from locked packages, so no
# registry is needed, and mounts a Python when it starts a container.
FROM scratch
COPY rootfs/ /
SHELL ["/bin/bash", "-c"]
RUN mkdir -m 1777 /tmp \
 && mkdir -p /etc /root \
 && ln -s bash /usr/bin/sh \
 && printf 'root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/tmp:/bin/bash\n' > /etc/passwd \
 && printf 'root:x:0:\nnobody:x:65534:\n' > /etc/group
ENV PATH=/usr/local/bin:/usr/bin:/bin
# There is no UTF-8 locale here.
ENV PYTHONUTF8=1
CMD ["/bin/bash"]
