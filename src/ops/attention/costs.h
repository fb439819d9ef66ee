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
  Pipeline one_group{.products = 1.1, .score = 0.11, .overlap = 0.5, .step = 100};
  Pipeline two_groups{.products = 1.0, .score = 0.075, .overlap = 2, .step = 100};
  Pipeline three_groups{.products = 1.0, .score = 0.07, .overlap = 3, .step = 100};
  Pipeline three_in_turn{.products = 1.0, .score = 0.075, .overlap = 2, .step = 200};
  Pipeline four_warps{.products = 1.0, .score = 0.1, .overlap = 0.1, .step = 150};
  Pipeline eight_warps{.products = 1.0, .score = 0.09, .overlap = 0.3, .step = 100};
  Pipeline more_warps{.products = 1.0, .score = 0.08, .overlap = 0.5, .step = 100};
  double mma_on_hopper = 1.4;  // a factor: only wgmma reaches its peak
  double lone_block = 0.05;    // a share of a step that another block would hide

  // Factors on a score's cost, and on a product's.
  double relaxed_score = 0.8;
  double int8_score = 1.25;
  double fp8_score = 1.4;
  double byte_product = 0.55;

  // For each byte that a step reads from shared memory.
  double wgmma_keys_byte = 0.0005;
  double wgmma_queries_byte = 0.002;
  double mma_keys_byte = 0.002;
  double mma_queries_byte = 0.002;
  double rescaled_channel = 0.002;
  double crowded_registers = 0.02;  // a share of a step, where hardly any is free
  double shallow_ring = 0.01;       // and where there are only two buffers

  // Of bringing keys to an SM.
  double copy_latency = 1000;
  double copied_byte = 0.015;
  double padding_byte = 0.5;  // a factor, for the unused part of a row of 128 bytes
  double cluster_byte = 0.6;  // a factor, where two SMs share them
  double copy_overlap = 4;
  double cluster_step = 20;

  // Of a tile.
  double wgmma_tile = 700;
  double wgmma_tile_channel = 0.05;
  double mma_tile = 1000;
  double mma_tile_channel = 0.1;
  double masked_score = 0.03;
  double unpersistent_wgmma = 1500;
  double unpersistent_mma = 300;

  // Of a call.
  double wgmma_launch = 5000;
  double mma_launch = 4000;
  double cluster_launch = 500;
  double first_bytes = 0.01;  // for each that an SM needs before it can begin
  double cut = 1000;
  double cut_channel = 0.05;
  double busy_share = 0.2;   // the clock falls with the load, so idle SMs are not all loss
  double memory_byte = 1.0;  // a factor on the time at the memory's full rate
  double mma_memory_byte = 1.03;
  double memory_overlap = 4;
  double quantizing = 6000;
  double quantized_byte = 1.2;  // a factor, as for memory
  double fp8_quantized_byte = 2.8;

  // Of the decode template.
  double decode_launch = 4000;
  double decode_block = 1500;
  double decode_step = 150;
  double decode_element = 0.15;  // of a block of keys, in one warp
  double decode_key = 3;
  double decode_latency = 1200;
  double decode_memory_byte = 1.03;
  double decode_memory_overlap = 3;
  double decode_copied_byte = 0.02;
  double combining = 2500;
  double combined_part = 10;
  double combined_byte = 0.05;  // for each SM
  double admitting_early = 300;
  double admitting_late = 500;
};

}  // namespace tilewright::attention
