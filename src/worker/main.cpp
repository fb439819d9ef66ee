// tilewright-worker DEVICE: checks and times what the tuner sends it. See core/messages.h.
// On the device "cpu" it can check PyTorch's kernels alone.

#include <cstdio>
#include <cstdlib>
#include <string>

#include "core/messages.h"
#include "cuda/compiler.h"
#include "cuda/partition.h"
#include "ops/manifest/loading.h"
#include "ops/registry.h"
#include "worker/gpu.h"
#include "worker/session.h"

namespace tilewright::worker {
namespace {

// With no destructors: after a fault, CUDA's own can hang or abort.
[[noreturn]] void leave(const Channel& channel, const Refusal& refusal) {
  torch::pass_on_stderr();
  channel.send(encode(refusal));
  std::_Exit(EXIT_FAILURE);
}

void answer_requests(const Channel& channel, Session& session) {
  while (const std::optional<std::string> bytes = channel.receive()) {
    try {
      const auto request = std::get<Request>(decode(*bytes));
      if (!request.definition.empty()) manifest::define_op(request.definition);
      channel.send(encode(session.serve(request)));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::device) leave(channel, {error.kind(), error.what()});
      channel.send(encode(Refusal{error.kind(), error.what()}));
    }
    torch::pass_on_stderr();
  }
}

[[noreturn]] void run(const Channel& channel, const std::string& ordinal_text) {
  try {
    // Some containers set this, and the references need all of fp32.
    unsetenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE");
    torch::cuda_abi();
    torch::hold_stderr();
    Gpu gpu;
    torch::Device device = torch::kCpu;
    if (ordinal_text != "cpu") {
      gpu = cuda::describe_partition(std::stoi(ordinal_text));
      // cuDNN compiles with NVRTC, which finds its builtins only once they are loaded.
      cuda::nvrtc_version();
      device = use_gpu(std::stoi(ordinal_text));
    }
    Session session(
        device,
        [&](const Problem& problem, const Contender& contender) {
          return find_op(problem.op).load(problem, contender.config, gpu, contender.cubin);
        },
        [&](Turn turn) { channel.send(encode(turn)); });
    channel.send(encode(Ready{}));
    answer_requests(channel, session);
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    const std::string message = error.what();
    leave(channel, {ErrorKind::device, message.substr(0, message.find('\n'))});
  }
}

}  // namespace
}  // namespace tilewright::worker

int main(int argc, char** argv) {
  try {
    tilewright::worker::run(tilewright::Channel::to_parent(), argc == 2 ? argv[1] : "0");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright-worker: %s\n", error.what());
    return 2;
  }
}
