#pragma once

#include "simd/gemm.h"
#include "simd/matvec.h"

namespace ferrule {
namespace {

constexpr GemmRoutines kGemmRoutines{pack_panel,
                                     pack_rows,
                                     transpose,
                                     multiply_block,
                                     multiply_panel,
                                     dot_rows<read_floats>,
                                     combine_rows<read_floats>};

}  // namespace
}  // namespace ferrule
