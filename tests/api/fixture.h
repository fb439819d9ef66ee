#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <tilewright/tilewright.hpp>

#include "api/fake_driver/fake_driver.h"
#include "runtime/machine.h"
#include "store/store.h"
#include "support/records.h"
#include "support/scratch_folder.h"

// Expects a tw::Error with this status, whose message holds `text`.
#define EXPECT_STATUS(statement, expected, text)                     \
  EXPECT_THAT([&] { (void)(statement); },                            \
              ::testing::Throws<tw::Error>(::testing::AllOf(         \
                  ::testing::Property(&tw::Error::status, expected), \
                  ::testing::Property(&tw::Error::what, ::testing::HasSubstr(text)))))

namespace tilewright {

// How often this thread has called operator new.
std::int64_t allocations();

// The real library and NVRTC, on the fake driver.
class Api : public testing::Test {
 protected:
  static constexpr const char* kRotary = "rotary heads=8 head_dim=64 rotary_dim=32 dtype=bf16";

  // Most tests would only be slower for compiling ahead.
  [[nodiscard]] tw::Store open(std::uint64_t flags = 0, bool compiles_ahead = false) const {
    setenv("TILEWRIGHT_COMPILE_AHEAD", compiles_ahead ? "1" : "0", 1);
    auto options = tw::sized<TwStoreOptions>();
    options.database = database.c_str();
    options.cubin_folder = cubins.c_str();
    options.flags = flags | TW_NO_SHIPPED;
    return tw::Store(options);
  }

  // Returns the winner's config.
  std::string add_winner(const Problem& problem, std::size_t config,
                         const Gpu& gpu = fixture::hopper()) const {
    Record record = fixture::record(problem, 0.25, config, gpu);
    record.environment.toolchain = loaded_toolchain();
    return Store(database, Store::Access::write).add_final({record}, 0).config.key();
  }

  static tw::Arguments rotary_call(std::int64_t seq_len, int device = 0) {
    using fake_driver::memory_on;
    const auto rows = [&](int buffer) {
      return tw::tensor(memory_on(device, buffer), TW_BF16, {1, seq_len, 8, 64}, device);
    };
    const TwTensor table = tw::tensor(memory_on(device), TW_BF16, {seq_len, 1, 32}, device);
    return {rows(0), rows(0), table, table, rows(1), rows(2)};
  }

  static void* scratch(std::size_t /*bytes*/) { return fake_driver::memory_on(0); }

  ScratchFolder folder;
  std::string database = folder.path("tuning.db");
  std::string cubins = TILEWRIGHT_TEST_CUBINS;  // shared, so that each kernel is compiled once
};

}  // namespace tilewright
