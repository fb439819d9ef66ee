#pragma once

#include <array>
#include <atomic>

// A stand-in for libcuda.so.1 with the two GPUs of support/records.h, and one that is too old. It
// runs nothing, and tells tests what was asked of it. Like the real one, it refuses a kernel
// outside its own device.
namespace fake_driver {

inline constexpr int kNoDevice = -1;

struct Launch {
  int device = kNoDevice;
  void* stream = nullptr;
  const char* function = "";
  std::array<unsigned, 3> grid{}, block{};
  unsigned shared_bytes = 0;
  unsigned attributes = 0;  // how many
  bool is_in_green_context = false;
};

// This thread's.
Launch last_launch();
int current_device();
void make_current(int device, bool is_green = false);
// Unless it is null, `run` stands in for the GPU at each launch.
void run_launches_with(void (*run)(const Launch& launch, void** parameters));

struct Totals {
  std::atomic<int> initialisations, launches, modules, retained_contexts;
  // First-use checks, whose launches are not counted. The next `checks_to_fail` find a miss.
  std::atomic<int> checks, checks_to_fail;
};
Totals& totals();

// A made-up address, which the driver says is on that device. Each of 32 buffers has its own.
void* memory_on(int device, int buffer = 0);

}  // namespace fake_driver
