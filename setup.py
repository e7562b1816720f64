from setuptools import setup

setup(cffi_modules=["kernels_c/build.py:ffi"])
