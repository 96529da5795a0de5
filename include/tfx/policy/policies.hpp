#pragma once

// Every built-in policy, each beside its concept.

#include "tfx/policy/activation.hpp"
#include "tfx/policy/attention.hpp"
#include "tfx/policy/chain.hpp"
#include "tfx/policy/convolution.hpp"
#include "tfx/policy/delta_net.hpp"
#include "tfx/policy/embedding.hpp"
#include "tfx/policy/ffn.hpp"
#include "tfx/policy/latent_attention.hpp"
#include "tfx/policy/moe.hpp"
#include "tfx/policy/norm.hpp"
#include "tfx/policy/position.hpp"
#include "tfx/policy/prediction.hpp"
#include "tfx/policy/residual.hpp"
#include "tfx/policy/router.hpp"
#include "tfx/policy/shared_values.hpp"
