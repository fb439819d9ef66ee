#pragma once

// The cost model's coefficients, in clocks of one SM unless they are factors. They are all
// positive, and benchmarks/fit_cost_model.cpp rewrites them.
namespace tilewright::attention {

// Of one way to keep an SM's tensor cores busy.
struct Pipeline {
  double products;  // a factor on their time at the peak rate
  double score;     // the softmax of one
  double overlap;   // the two add as a norm of order 1 plus this
  double step;      // for each block of keys
};

struct Costs {
  Pipeline one_group{.products = 0.781, .score = 0.128, .overlap = 1.27, .step = 143};
  Pipeline two_groups{.products = 0.685, .score = 0.0986, .overlap = 0.615, .step = 94.8};
  Pipeline three_groups{.products = 0.741, .score = 0.089, .overlap = 1.18, .step = 89.1};
  Pipeline three_in_turn{.products = 0.878, .score = 0.0836, .overlap = 1.02, .step = 200};
  Pipeline four_warps{.products = 1.21, .score = 0.13, .overlap = 4.48, .step = 268};
  Pipeline eight_warps{.products = 0.838, .score = 0.0886, .overlap = 0.0758, .step = 175};
  Pipeline more_warps{.products = 0.878, .score = 0.104, .overlap = 0.52, .step = 27.9};
  double mma_on_hopper = 1.25;       // a factor: only wgmma reaches its peak
  double byte_mma_on_hopper = 1.55;  // and one more, for each product in 8 bits
  double lone_block = 0.105;         // a share of a step that another block would hide

  // Factors on a score's cost.
  double relaxed_score = 0.854;
  double int8_score = 0.934;
  double fp8_score = 1.21;

  // For each byte that a step reads from shared memory. wgmma's keys count among its products.
  double wgmma_queries_byte = 0.00135;
  double mma_keys_byte = 0.0041;
  double mma_queries_byte = 0.00335;
  double rescaled_channel = 0.0153;
  double crowded_registers = 0.0053;  // a share of a step, where hardly any is free
  double shallow_ring = 0.0014;       // and where there are only two buffers

  // Of bringing keys to an SM.
  double copy_latency = 835;
  double copied_byte = 0.0106;
  double padding_byte = 0.145;   // a factor, for the unused part of a row of 128 bytes
  double unaligned_byte = 2.62;  // and where a row is no whole number of sectors
  double cluster_byte = 0.186;   // a factor, where two SMs share them
  double copy_overlap = 3.07;
  double cluster_step = 3.37;

  // Of a tile.
  double wgmma_tile = 173;
  double wgmma_tile_channel = 0.164;
  double mma_tile = 45.7;
  double mma_tile_channel = 0.126;
  double masked_score = 0.0153;
  double unpersistent_wgmma = 1500;
  double unpersistent_mma = 77.2;

  // Of a call.
  double wgmma_launch = 4170;
  double mma_launch = 4480;
  double cluster_launch = 61.2;
  double first_bytes = 0.0316;  // for each that an SM needs before it can begin
  double ring_byte = 0.00622;   // and that it asks for at once
  double cut = 435;
  double cut_channel = 0.207;
  double busy_share = 0.313;  // the clock falls with the load, so idle SMs are not all loss
  double memory_byte = 0.82;  // a factor on the time at the memory's full rate
  double mma_memory_byte = 1.53;
  double memory_overlap = 9.41;
  double quantizing = 11300;
  double quantized_byte = 3.69;  // a factor, as for memory
  double fp8_quantized_byte = 10.7;

  // Of the decode template.
  double decode_launch = 2940;
  double decode_block = 271;
  double decode_step = 351;
  double decode_element = 0.18;  // of a block of keys, in one warp
  double decode_key = 3.07;
  double decode_latency = 788;
  double decode_memory_byte = 0.879;
  double decode_memory_overlap = 12.7;
  double decode_copied_byte = 0.0155;
  double combining = 3440;
  double combined_part = 10.4;
  double combined_byte = 0.203;  // for each SM
  double admitting_early = 265;
  double admitting_late = 774;
};

}  // namespace tilewright::attention
