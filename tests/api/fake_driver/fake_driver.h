#pragma once

#include <atomic>

// A stand-in for libcuda.so.1 with the two GPUs of support/records.h. It runs nothing, and tells
// tests what was asked of it. Like the real one, it refuses a kernel outside its own context.
namespace fake_driver {

inline constexpr int kNoDevice = -1;

struct Launch {
  int device = kNoDevice;
  void* stream = nullptr;
};

// This thread's.
Launch last_launch();
int current_device();
void make_current(int device);

struct Totals {
  std::atomic<int> launches, modules, retained_contexts;
};
Totals& totals();

// A made-up address, which the driver says is on that device.
void* memory_on(int device);

}  // namespace fake_driver
