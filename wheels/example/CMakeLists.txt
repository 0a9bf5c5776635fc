cmake_minimum_required(VERSION 3.26)
# CMake takes the compiler from CUDACXX and the architectures from CUDAARCHS. wainwright sets both,
# and chooses between the static and the shared cudart.
project(saxpy LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
Python_add_library(_saxpy MODULE USE_SABI 3.11 WITH_SOABI src/saxpy.cu)
install(TARGETS _saxpy DESTINATION saxpy)
