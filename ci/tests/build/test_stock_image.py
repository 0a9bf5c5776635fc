"""A build in an image that the user names."""

import io
import tarfile

import pytest
from projects import CELL, PYTHON

from wainwright.config.names import Python
from wainwright.sandbox.images import Images
from wainwright.toolchain.pins import Pins
from wainwright.toolchain.prefixes import Prefixes
from wainwright.util.cache import Cache

TAG = "wainwright-test-stock:latest"


@pytest.fixture
def stock_image(engine):
    """Laid out like a manylinux image, with its own compiler and Python, but made here."""
    cache, python = Cache(), Python.parse(PYTHON)
    pins = Pins(cache, None)
    prefixes = Prefixes(cache, pins, "linux-x86_64", "/opt/stock")
    dockerfile = f"""
        FROM {Images(cache, prefixes).tester()}
        COPY stock /opt/stock
        RUN mkdir /opt/python && touch /from-the-stock-image \
         && ln -s /opt/stock/python {python.manylinux_folder}
        ENTRYPOINT ["env", "ENTERED=yes"]
        ENV PATH=/opt/stock/tools/bin:/usr/bin AUDITWHEEL_PLAT=manylinux_2_28_x86_64
    """.encode()
    with cache.scratch() as scratch, (scratch / "context").open("w+b") as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            (entry := tarfile.TarInfo("Dockerfile")).size = len(dockerfile)
            archive.addfile(entry, io.BytesIO(dockerfile))
            archive.add(prefixes.tools().install(), "stock/tools")
            archive.add(prefixes.python(python).install(), "stock/python")
        context.seek(0)
        engine.images.build(
            fileobj=context, custom_context=True, tag=TAG, network_mode="none", rm=True
        )
    yield TAG
    engine.images.remove(TAG)


@pytest.mark.slow
def test_a_named_image_builds_and_tests_and_borrows_nvcc(project, stock_image):
    hook = "ls /from-the-stock-image && printenv ENTERED && ! ls /opt/wainwright/tools"
    project.native(f'[tool.cibuildwheel]\nbefore-all = "{hook}"').config(f"""
        variants = ["cpu", "cuda13.0"]
        build.image = "{stock_image}"
        cuda.architectures = [90]
    """)
    project.write("kernel.cu", "__global__ void nothing() {}")
    project.write(
        "setup.py",
        """
        import os
        from setuptools import Extension, setup
        data = []
        if "CUDACXX" in os.environ:
            assert os.system("$CUDACXX -fatbin $WAINWRIGHT_CUDA_GENCODE -o k.fatbin kernel.cu") == 0
            data = [("share", ["k.fatbin"])]
        setup(ext_modules=[Extension("native", ["native.c"])], py_modules=[], data_files=data)
        """,
    )
    project.run("release")
    records = [project.record(wheel) for wheel in project.wheels]
    assert [record["toolchain"].get("nvcc", "")[:4] for record in records] == ["13.0", ""]
    assert records[1]["toolchain"]["image"].startswith(stock_image)
    assert records[1]["tests"][CELL]["result"] == "passed"
    assert "needs the Docker builder" in project.run("build", "--builder", "host", code=2)
