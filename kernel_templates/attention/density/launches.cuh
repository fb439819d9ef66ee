// With `density`, a call makes its own block mask, in launches around attention:
//
//   pool.cuh          q, k and v              become means of groups of tokens
//   estimate.cuh      attention among those   gives each block's share of its rows' weight
//   choose.cuh        the largest shares      become the block mask
//   attention
//   approximate.cuh   the other blocks        join the output, each as its mean key and value
#pragma once

#include "attention/family/config.cuh"

#if HAS_DENSITY
#include "attention/density/approximate.cuh"
#include "attention/density/choose.cuh"
#include "attention/density/estimate.cuh"
#include "attention/density/pool.cuh"
#endif
