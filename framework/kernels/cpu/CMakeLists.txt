# Nothing here uses a trial compile: those cannot be cached, and each wheel would pay for them.

add_library(ferrule_cpu STATIC
  allocator.cpp blend.cpp chain.cpp columns.cpp conv.cpp direct.cpp groups.cpp isa.cpp matmul.cpp mirror.cpp
  optimizers.cpp patches.cpp pointwise.cpp gemm.cpp recurrent.cpp rows.cpp threads.cpp
  taps.cpp windows.cpp winograd.cpp elementwise.cpp lines.cpp normal.cpp sorting.cpp typed.cpp
  attention.cpp half_matmul.cpp halves.cpp int8.cpp)
target_include_directories(ferrule_cpu PUBLIC .)
target_compile_options(ferrule_cpu PRIVATE -Wall -Wextra)
# A seed must give the same numbers on every processor.
set_source_files_properties(normal.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(typed.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
target_compile_options(ferrule_cpu PUBLIC -pthread)
target_link_options(ferrule_cpu PUBLIC -pthread)

# Compiles a file of simd/ once more, with the flags that follow the name of its table.
function(add_routines source name)
  add_library(simd_${name} OBJECT simd/${source})
  target_include_directories(simd_${name} PRIVATE .)
  target_compile_definitions(simd_${name} PRIVATE FERRULE_ISA=${name})
  # The loops are unrolled by hand, so -O3 would add only compile time.
  target_compile_options(simd_${name} PRIVATE -O2 -Wall -Wextra -ffp-contract=fast -fno-math-errno
    ${ARGN})
  target_sources(ferrule_cpu PRIVATE $<TARGET_OBJECTS:simd_${name}>)
endfunction()

execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -dumpmachine OUTPUT_VARIABLE target
  COMMAND_ERROR_IS_FATAL ANY)
add_routines(int8.cpp int8_portable)
if(target MATCHES "^x86_64")
  # Or GCC parks addresses in vector registers, and then has too few of those for the filters.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set(no_parking -mtune-ctrl=^inter_unit_moves_to_vec,^inter_unit_moves_from_vec)
  endif()
  add_routines(routines.cpp avx512 -mavx512f -mfma ${no_parking})
  add_routines(routines.cpp avx2 -mavx2 -mfma -mf16c)
  add_routines(bfloat16.cpp pairs_avx512_bf16 -mavx512f -mavx512bf16 -mfma)
  add_routines(int8.cpp int8_avx512_vnni -mavx512f -mavx512vnni -mfma)
  add_routines(int8.cpp int8_avx2_vnni -mavx2 -mavxvnni -mfma)
  add_routines(int8.cpp int8_avx2 -mavx2 -mfma)
endif()
if(target MATCHES "^(aarch64|arm64)")
  add_routines(routines.cpp neon)  # Every AArch64 processor has it, so it is the baseline there.
else()
  add_routines(routines.cpp baseline)
endif()
