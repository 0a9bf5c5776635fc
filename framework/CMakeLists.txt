cmake_minimum_required(VERSION 3.22...4.1)
project(ferrule LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The kernels come before Python is looked for, so that nothing of it can reach their flags.
add_subdirectory(kernels/cpu)
if("$ENV{FERRULE_CUDA}")
  add_subdirectory(kernels/cuda)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
# The installer or the release pipeline strips it, and the pipeline keeps the symbols.
nanobind_add_module(_native NB_STATIC NOSTRIP NB_SUPPRESS_WARNINGS
  bindings/attention.cpp bindings/memory.cpp bindings/narrow.cpp
  bindings/gil.cpp bindings/native.cpp bindings/matmul.cpp bindings/pointwise.cpp
  bindings/lines.cpp bindings/statistics.cpp bindings/typed.cpp bindings/windows.cpp)
# These are compiled for each Python, and most of that time goes on the headers.
set_target_properties(_native PROPERTIES UNITY_BUILD ON)
set_source_files_properties(bindings/gil.cpp PROPERTIES
  COMPILE_OPTIONS -fno-exceptions SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(_native PRIVATE ferrule_cpu)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # A statically linked libstdc++ must not meet the one that other extensions load.
  target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
endif()
install(TARGETS _native LIBRARY DESTINATION ferrule)
