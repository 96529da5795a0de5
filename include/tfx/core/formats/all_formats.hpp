// Registers the formats that have their own layout. Each is in a header here and has its name in `AllBlocks`.
//
// A header with a decoder has no `#pragma once`. The kernels include this one again for each SIMD target, with
// TFX_FORMAT_DECODERS defined, to compile the decoder that such a header ends with.

#include "tfx/core/formats/f8_e4m3.hpp"
#include "tfx/core/formats/iq.hpp"
#include "tfx/core/formats/nvfp4.hpp"
#include "tfx/core/formats/ternary.hpp"
#include "tfx/core/formats/vector_codes.hpp"

#ifndef TFX_ALL_FORMATS
#define TFX_ALL_FORMATS

namespace tfx::detail {

/// Every weight format, in the order of `Format::index`.
using AllBlocks = boost::mp11::mp_push_back<Blocks, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, TQ1_0, TQ2_0,
                                            Q1_0, Q2_0, NVFP4, F8_E4M3>;

}  // namespace tfx::detail

#endif
