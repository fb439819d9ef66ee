// tilewright-worker DEVICE: checks and times what the tuner sends it. See core/messages.h.

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/headeronly/version.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "core/messages.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "ops/manifest/loading.h"
#include "ops/registry.h"
#include "worker/gpu.h"
#include "worker/session.h"

namespace tilewright::worker {
namespace {

// With no destructors: after a fault, CUDA's own can hang or abort.
[[noreturn]] void leave(const Channel& channel, const Refusal& refusal) {
  channel.send(encode(refusal));
  std::_Exit(EXIT_FAILURE);
}

// ATen's layouts change between minor versions, with no error to show for it.
void require_build_torch() {
  const std::uint64_t loaded = aoti_torch_abi_version();
  const std::uint64_t major = loaded >> 56;
  const std::uint64_t minor = (loaded >> 48) & 0xff;
  if (major == TORCH_VERSION_MAJOR && minor == TORCH_VERSION_MINOR) return;
  throw Error(ErrorKind::unavailable,
              "it was built for PyTorch {}.{}, but found {}.{}; reinstall tilewright from source "
              "with `pip install --force-reinstall --no-deps --no-build-isolation`, or in a "
              "checkout, delete build/",
              TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, major, minor);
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
  }
}

[[noreturn]] void run(const Channel& channel, const std::string& ordinal_text) {
  try {
    require_build_torch();
    const int ordinal = std::stoi(ordinal_text);
    const Gpu gpu = cuda::describe_device(ordinal);
    // cuDNN compiles its attention with NVRTC, which finds its builtins only once they are loaded.
    cuda::nvrtc_version();
    Session session(
        use_gpu(ordinal),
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
