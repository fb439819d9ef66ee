#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/messages.h"
#include "libtorch/tensor.h"

namespace tilewright::worker {

struct Sampler {
  std::function<double()> take;  // one sample, in milliseconds a call
  int warmup = 0;                // untimed calls that went before the first
};

// The wall clock around one call, from an idle device to an idle device.
double wall_ms(torch::Device device, const std::function<void()>& call);

// How many copies of inputs this large it takes for no call to find its own in the L2.
std::size_t copies_to_outrun_l2(std::int64_t input_bytes, std::int64_t l2_bytes);

// A whole number of passes over the copies, lasting up to `graph_ms` if one pass fits in that.
std::size_t calls_in_graph(std::size_t copies, double call_ms, double graph_ms);

// Times replays of a CUDA graph that calls on each copy in turn, each time after an ordinary small
// kernel, as in a model. That kernel's own time is taken off. What `call` uses must outlive the
// sampler. The first sample captures the graph, so make a race's samplers before taking any: see
// Graph.
Sampler device_sampler(torch::Device device, std::size_t copies,
                       const std::function<void(std::size_t copy)>& call, const Method& method);

// The published records' method: the wall clock around one call and a sync, with warm caches.
Sampler host_sampler(torch::Device device, std::function<void()> call);

}  // namespace tilewright::worker
