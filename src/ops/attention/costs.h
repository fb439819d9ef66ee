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
  Pipeline one_group{.products = 0.484, .score = 0.121, .overlap = 0.179, .step = 101};
  Pipeline two_groups{.products = 0.745, .score = 0.1, .overlap = 0.841, .step = 61};
  Pipeline three_groups{.products = 0.736, .score = 0.0884, .overlap = 1.16, .step = 51.1};
  Pipeline three_in_turn{.products = 0.819, .score = 0.076, .overlap = 0.625, .step = 146};
  Pipeline four_warps{.products = 1.18, .score = 0.115, .overlap = 9.44, .step = 362};
  Pipeline eight_warps{.products = 0.757, .score = 0.0909, .overlap = 0.0344, .step = 130};
  Pipeline more_warps{.products = 0.944, .score = 0.11, .overlap = 1.02, .step = 14.8};
  double mma_on_hopper = 1.19;       // a factor: only wgmma reaches its peak
  double byte_mma_on_hopper = 1.63;  // and one more, for each product in 8 bits
  double lone_cta = 0.104;           // a share of a step that another CTA would hide

  // Factors on a score's cost.
  double relaxed_score = 0.842;
  double int8_score = 0.83;
  double fp8_score = 0.8;

  // For each byte that a step reads from shared memory. wgmma's keys count among its products.
  double wgmma_queries_byte = 0.000992;
  double mma_keys_byte = 0.00419;
  double mma_queries_byte = 0.00353;
  double rescaled_channel = 0.017;
  double crowded_registers = 0.0028;  // a share of a step, where hardly any is free
  double shallow_ring = 0.000535;     // and where there are only two buffers

  // Of bringing keys to an SM.
  double copy_latency = 663;
  double copied_byte = 0.0125;
  double padding_byte = 0.0839;  // a factor, for the unused part of a row of 128 bytes
  double unaligned_byte = 2.52;  // and where a row is no whole number of sectors
  double cluster_byte = 0.122;   // a factor, where two SMs share them
  double copy_overlap = 2.34;
  double cluster_step = 2.34;

  // Of a tile.
  double wgmma_tile = 97;
  double wgmma_tile_channel = 0.107;
  double mma_tile = 13.5;
  double mma_tile_channel = 0.0732;
  double masked_score = 0.0197;
  double unpersistent_wgmma = 1500;
  double unpersistent_mma = 43.8;

  // Of a call.
  double wgmma_launch = 4640;
  double mma_launch = 4850;
  double cluster_launch = 33.8;
  double first_bytes = 0.0203;  // for each that an SM needs before it can begin
  double ring_byte = 0.00572;   // and that it asks for at once
  double cut = 237;
  double cut_channel = 0.245;
  double busy_share = 0.178;   // the clock falls with the load, so idle SMs are not all loss
  double memory_byte = 0.992;  // a factor on the time at the memory's full rate
  double mma_memory_byte = 1.25;
  double memory_overlap = 3.4;
  double quantizing = 14000;
  double quantized_byte = 5.5;  // a factor, as for memory
  double fp8_quantized_byte = 9;

  // Of the decode template.
  double decode_launch = 4300;
  double decode_cta = 53.9;
  double decode_step = 280;
  double decode_element = 0.182;  // of a block of keys, in one warp
  double decode_key = 5.24;
  double decode_latency = 1150;
  double decode_memory_byte = 1.05;
  double decode_memory_overlap = 3.62;
  double decode_copied_byte = 0.000882;
  double combining = 2570;
  double combined_part = 9.91;
  double combined_byte = 0.348;  // for each SM
  double admitting_early = 250;
  double admitting_late = 852;
};

}  // namespace tilewright::attention
