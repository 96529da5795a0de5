// Registers the formats that have their own layout. Each has its header here and its name in `AllBlocks`.
//
// These headers have no `#pragma once`. The kernels include this one again for each SIMD target, with
// TFX_FORMAT_DECODERS defined, to compile the decoder that each format's header ends with.

#include "tfx/core/formats/f8_e4m3.hpp"
#include "tfx/core/formats/iq2_xxs.hpp"

#ifndef TFX_ALL_FORMATS
#define TFX_ALL_FORMATS

namespace tfx::detail {

/// Every weight format, in the order of `Format::index`.
using AllBlocks = boost::mp11::mp_push_back<Blocks, IQ2_XXS, F8_E4M3>;

}  // namespace tfx::detail

#endif
