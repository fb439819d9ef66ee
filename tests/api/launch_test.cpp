#include <atomic>
#include <set>
#include <thread>

#include "api/fixture.h"
#include "attention/parameters.cuh"

namespace tilewright {
namespace {

using fake_driver::memory_on;
using fake_driver::totals;
using fixture::rotary;

constexpr const char* kDecode = "attention heads=24 kv_heads=8 head_dim=64 dtype=bf16";

Problem decode(std::int64_t kv_len) {
  return fixture::attention(1, {{"kv_len", kv_len}, {"kv_heads", 8}, {"head_dim", 64}});
}

tw::Arguments decode_call(std::int64_t kv_len) {
  const TwTensor queries = tw::tensor(memory_on(0), TW_BF16, {1, 1, 24, 64});
  const TwTensor keys = tw::tensor(memory_on(0), TW_BF16, {1, kv_len, 8, 64});
  return {queries, keys, keys, tw::tensor(memory_on(0, 1), TW_BF16, {1, 1, 24, 64})};
}

TEST_F(Api, APlanRunsOnItsOwnDeviceAndLeavesTheCallers) {
  int stream = 0;
  for (const int callers : {fake_driver::kNoDevice, 0, 1}) {
    fake_driver::make_current(callers);
    {
      const tw::Store store = open(TW_NO_WANTED);
      for (const int device : {0, 1}) {
        store.plan(rotary(128).key(), device).launch(rotary_call(128, device), nullptr, 0, &stream);
        EXPECT_EQ(fake_driver::last_launch().device, device);
        EXPECT_EQ(fake_driver::last_launch().stream, &stream);
        EXPECT_EQ(fake_driver::current_device(), callers);
      }
    }
    EXPECT_EQ(fake_driver::current_device(), callers);
    EXPECT_EQ(totals().modules, 0);
    EXPECT_EQ(totals().retained_contexts, 0);
  }
}

TEST_F(Api, ALaunchStaysInTheCallersContextOnItsOwnDevice) {
  const tw::Store store = open(TW_NO_WANTED);
  fake_driver::make_current(0, true);
  for (const int device : {0, 1}) {
    store.family(kRotary, device).launch(rotary_call(128, device), scratch, nullptr);
    EXPECT_EQ(fake_driver::last_launch().device, device);
    EXPECT_EQ(fake_driver::last_launch().is_in_green_context, device == 0);
  }
  fake_driver::make_current(fake_driver::kNoDevice);
}

TEST_F(Api, TunedSizesGetTheirOwnWinnerEvenInOneRange) {
  const std::string first = add_winner(rotary(1000), 0);
  const std::string second = add_winner(rotary(1001), 1);
  const tw::Store store = open();
  const tw::Family family = store.family(kRotary);
  EXPECT_EQ(family.plan(rotary_call(1002)).answer().origin, TW_ORIGIN_NEAREST);
  EXPECT_EQ(family.plan(rotary_call(1000)).answer().config, first);
  EXPECT_EQ(family.plan(rotary_call(1001)).answer().config, second);
  EXPECT_EQ(family.plan(rotary_call(1001)).answer().origin, TW_ORIGIN_EXACT);
  EXPECT_EQ(store.plan(rotary(1001).key()).handle(), family.plan(rotary_call(1001)).handle());
  EXPECT_EQ(store.family(rotary(7).key()).handle(), family.handle());
}

TEST_F(Api, ADecodeLoopLoadsNothingAfterItsFirstStep) {
  const std::set<std::string> winners{add_winner(decode(300), 0), add_winner(decode(5000), 1)};
  const tw::Store store = open(TW_NO_WANTED);
  const tw::Family family = store.family(kDecode);
  family.launch(decode_call(1), scratch, nullptr);
  const TwCounters at_first = store.counters();
  folder.write("tuning.db", "reading this would warn");

  testing::internal::CaptureStderr();
  std::set<std::string> used;
  int steps_that_allocated = 0;
  for (int kv_len = 2; kv_len <= 1 << 14; ++kv_len) {
    const std::int64_t before = allocations();
    family.launch(decode_call(kv_len), scratch, nullptr);
    steps_that_allocated += allocations() != before;
    used.insert(family.plan(decode_call(kv_len)).answer().config);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(used, testing::IsSupersetOf(winners));
  EXPECT_EQ(store.counters().kernels, at_first.kernels);
  EXPECT_EQ(store.counters().plans, at_first.plans);
  EXPECT_LE(steps_that_allocated, 14 + 2);  // once a doubling, and at each tuned length
  EXPECT_EQ(family.plan(decode_call(5000)).answer().origin, TW_ORIGIN_EXACT);
}

TEST_F(Api, OneFamilyServesEveryWindow) {
  const tw::Store store = open(TW_NO_WANTED);
  const tw::Family family = store.family(std::string(kDecode) + " window=64");
  static int launched_window = 0;
  fake_driver::run_launches_with([](const fake_driver::Launch&, void** parameters) {
    launched_window = static_cast<kernel::AttentionParameters*>(parameters[0])->window;
  });
  for (const int window : {0, 1, 65, 5000}) {
    family.launch(decode_call(9000).set(TW_ATTENTION_WINDOW, window), scratch, nullptr);
    EXPECT_EQ(launched_window, window == 0 ? 64 : window);
  }
  fake_driver::run_launches_with(nullptr);
  EXPECT_EQ(store.counters().kernels, 1);
  EXPECT_STATUS(family.launch(decode_call(9).set(TW_ATTENTION_WINDOW, 1.5), scratch, nullptr),
                TW_ERROR_USAGE, "window must be a whole number");
  EXPECT_STATUS(
      store.family(kDecode).launch(decode_call(9).set(TW_ATTENTION_WINDOW, 8), scratch, nullptr),
      TW_ERROR_USAGE, "needs the key window");
}

TEST_F(Api, APreparedSuiteRunsWithNoMoreLoadingOrAllocation) {
  add_winner(rotary(64), 0);
  add_winner(rotary(9000), 1);
  const std::string suite = folder.write("suite.json", R"({
    "defaults": {"op": "rotary", "batch": 1, "heads": 8, "head_dim": 64, "rotary_dim": 32,
                 "dtype": "bf16"},
    "workloads": [{"seq_len": 64}, {"seq_len": 8191}]})");
  const tw::Store store = open();
  store.prepare_suite(suite);
  EXPECT_EQ(store.counters().kernels, 2);
  const tw::Family family = store.family(kRotary);
  const int launches = totals().launches;
  const std::int64_t before = allocations();
  for (const int seq_len : {64, 8191}) family.launch(rotary_call(seq_len), scratch, nullptr);
  EXPECT_EQ(allocations(), before);
  EXPECT_EQ(totals().launches, launches + 2);
}

TEST_F(Api, ScratchComesFromTheCaller) {
  const tw::Store store = open();
  const tw::Arguments call = decode_call(1 << 16);
  const tw::Family family = store.family(kDecode);
  const tw::Plan plan = family.plan(call);
  const std::size_t bytes = plan.scratch_bytes(call);
  ASSERT_GT(bytes, 0);
  const int launches = totals().launches;
  EXPECT_STATUS(plan.launch(call, memory_on(0), bytes - 1, nullptr), TW_ERROR_USAGE, "scratch");
  EXPECT_STATUS(plan.launch(call, nullptr, bytes, nullptr), TW_ERROR_USAGE, "scratch");
  const auto no_room = [](std::size_t) -> void* { return nullptr; };
  EXPECT_STATUS(family.launch(call, no_room, nullptr), TW_ERROR_OUT_OF_MEMORY, "scratch");
  const auto throws = [](std::size_t) -> void* { throw std::length_error("the caller's"); };
  EXPECT_THROW(family.launch(call, throws, nullptr), std::length_error);
  EXPECT_EQ(totals().launches, launches);

  std::size_t asked = 0;
  family.launch(call, [&](std::size_t size) { return scratch(asked = size); }, nullptr);
  EXPECT_EQ(asked, bytes);
  EXPECT_GT(totals().launches, launches);
}

TEST_F(Api, WrongTensorsAreNamedBeforeAnyCompileOrLaunch) {
  const tw::Store store = open(TW_CHECK_POINTERS);
  const tw::Family family = store.family(kDecode);
  const int launches = totals().launches;
  alignas(16) int on_host = 0;
  const auto launch_with = [&](TwAttentionTensor slot, const TwTensor& tensor) {
    family.launch(decode_call(9).set(slot, tensor), scratch, nullptr);
  };
  const auto keys = [](const void* data, TwDType dtype = TW_BF16, int device = 0) {
    return tw::tensor(data, dtype, {1, 9, 8, 64}, device);
  };
  TwTensor strided = keys(memory_on(0));
  strided.strides[3] = 2;
  TwTensor odd_type = keys(memory_on(0));
  odd_type.dtype = 256;
  for (const auto& [tensor, message] : std::initializer_list<std::pair<TwTensor, const char*>>{
           {TwTensor{}, "v must have 4 dimensions, not 0"},
           {tw::tensor(memory_on(0), TW_BF16, {1, 1, 9, 8, 64}), "4 dimensions, not 5"},
           {tw::tensor(memory_on(0), TW_BF16, {1, 9, 7, 64}), "[1, 9, 8, 64]"},
           {keys(memory_on(0), TW_FP16), "v must be bf16, not fp16"},
           {odd_type, "v must have a TwDType"},
           {strided, "v must have a last stride of 1, not 2"},
           {keys(nullptr), "v is a null pointer"},
           {keys(memory_on(0, 1)), "out is written, so it needs its own memory"},
           {keys(memory_on(1), TW_BF16, 1), "v must be on device 0, not on device 1"},
           {keys(&on_host, TW_BF16, TW_HOST), "not on the host"},
           {keys(memory_on(1)), "not on device 1"},
           {keys(&on_host), "not on the host"}}) {
    const TwTensor& wrong = tensor;
    EXPECT_STATUS(launch_with(TW_ATTENTION_V, wrong), TW_ERROR_USAGE, message);
  }
  EXPECT_STATUS(launch_with(TW_ATTENTION_KEY_MASK, tw::tensor(memory_on(0), TW_BOOL, {1, 9})),
                TW_ERROR_USAGE, "takes no tensor in slot 8");
  EXPECT_EQ(store.counters().kernels, 0);
  EXPECT_EQ(store.counters().wanted, 0);
  EXPECT_EQ(totals().launches, launches);
}

TEST_F(Api, APackedPagedCallIsNotedAsAProblemThatCanBeTuned) {
  const tw::Store store = open();
  const TwTensor queries = tw::tensor(memory_on(0), TW_BF16, {3, 24, 64});
  const TwTensor pages = tw::tensor(memory_on(0), TW_BF16, {99, 16, 8, 64});
  tw::Arguments call{queries, pages, pages, tw::tensor(memory_on(0, 1), TW_BF16, {3, 24, 64})};
  call.set(TW_ATTENTION_CU_SEQLENS_Q, tw::tensor(memory_on(0), TW_INT32, {4}))
      .set(TW_ATTENTION_KV_LENS, tw::tensor(memory_on(0), TW_INT32, {3}))
      .set(TW_ATTENTION_BLOCK_TABLE, tw::tensor(memory_on(0), TW_INT32, {3, 10}))
      .set(TW_ATTENTION_MAX_SEQ_LEN, 1);
  store.family(std::string(kDecode) + " packed=1 page_size=16").launch(call, scratch, nullptr);

  std::string noted;
  const TwVisitProblem append = [](void* text, int /*device*/, const char* problem) {
    *static_cast<std::string*>(text) += problem;
  };
  tw::check(tw_store_visit_wanted(store.handle(), append, &noted));
  EXPECT_EQ(noted,
            "attention batch=3 dtype=bf16 head_dim=64 heads=24 kv_heads=8 kv_len=160 packed=1 "
            "page_size=16 seq_len=1 total_tokens=3");
}

TEST_F(Api, ThreadsShareAStoreWhileItReloads) {
  const std::string config = add_winner(rotary(128), 1);
  const tw::Store store = open(TW_NO_WANTED);
  const int launches = totals().launches;
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (int index = 0; index < 8; ++index) {
      threads.emplace_back([&, device = index % 2] {
        const tw::Family family = store.family(kRotary, device);
        for (int seq_len = 1; seq_len <= 200; ++seq_len) {
          family.launch(rotary_call(seq_len, device), scratch, nullptr);
          wrong += fake_driver::last_launch().device != device;
          wrong += store.query(rotary(128).key(), device).config != config;
          if (seq_len % 50 == 0) store.reload();
        }
      });
    }
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(totals().launches, launches + 8 * 200);
  EXPECT_EQ(store.counters().kernels, 2);
}

}  // namespace
}  // namespace tilewright
